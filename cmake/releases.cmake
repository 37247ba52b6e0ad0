# Writes the table of SGLang's releases that src/sglang/protocol/profile.h declares, and sets
# `releases_source` to the file. The facts come from the file that the Python plugin also reads.

function(write_releases input output)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${input})
  file(READ ${input} releases)
  keys_of("${releases}" names)
  list(SORT names COMPARE NATURAL)

  set(entries "")
  foreach(name IN LISTS names)
    string(JSON new_field ERROR_VARIABLE has_none GET "${releases}" ${name} new_field)
    if(has_none)
      set(new_field "")
    endif()
    string(APPEND entries "    {\"${name}\", \"${new_field}\", {\n")
    string(JSON facts GET "${releases}" ${name} facts)
    keys_of("${facts}" fact_names)
    foreach(fact IN LISTS fact_names)
      string(JSON value GET "${facts}" ${fact})
      string(REPLACE "ON" "true" value ${value})
      string(REPLACE "OFF" "false" value ${value})
      string(APPEND entries "        .${fact} = ${value},\n")
    endforeach()
    string(APPEND entries "    }},\n")
  endforeach()

  file(CONFIGURE OUTPUT ${output} CONTENT [[
#include "sglang/protocol/profile.h"

const tw_release tw_releases[] = {
@entries@};

const size_t tw_release_count = TW_COUNT(tw_releases);
]] @ONLY)
endfunction()

function(keys_of object variable)
  string(JSON count LENGTH "${object}")
  math(EXPR last "${count} - 1")
  set(keys "")
  foreach(index RANGE ${last})
    string(JSON key MEMBER "${object}" ${index})
    list(APPEND keys ${key})
  endforeach()
  set(${variable} ${keys} PARENT_SCOPE)
endfunction()

set(releases_source ${PROJECT_BINARY_DIR}/generated/releases.c)
write_releases(${PROJECT_SOURCE_DIR}/python/tokenwire/sglang/_attach/releases.json
               ${releases_source})
