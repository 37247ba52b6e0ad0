find_package(cmocka CONFIG REQUIRED)

# One program for each file, which mirrors a file of src/.
file(GLOB tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
foreach(source IN LISTS tests)
  string(REGEX REPLACE "(.*)/(.*)\\.c" "\\1_\\2" name ${source})
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  target_link_libraries(${name} PRIVATE tokenwire_internal ${CMOCKA_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name})
endforeach()
