cmake_minimum_required(VERSION 3.21)

file(STRINGS include/tokenwire/base.h version REGEX "^#define TW_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/tokenwire/base.h)
project(tokenwire VERSION ${version} LANGUAGES C)

option(TOKENWIRE_TESTS "Build the C tests, which need cmocka" OFF)
option(TOKENWIRE_PYTHON "Build the Python extensions" OFF)
option(TOKENWIRE_LIBRARY "Build libtokenwire and the command, which need libzmq and jansson" ON)
option(TOKENWIRE_BENCH "Build the C benchmark, which needs msgpack-c" OFF)
option(TOKENWIRE_FUZZ "Build the fuzz targets, which need clang, the library and the extension" OFF)
set(TOKENWIRE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GNU_SOURCE=1)
add_compile_options(-Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wvla)

if(TOKENWIRE_SANITIZE)
  add_compile_options(-fsanitize=${TOKENWIRE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TOKENWIRE_SANITIZE})
endif()

include(cmake/folders.cmake)
include(cmake/releases.cmake)

sources_in(core_sources ${core_folders})
add_library(tokenwire_core OBJECT ${core_sources} ${releases_source})
target_include_directories(tokenwire_core PUBLIC include src)

include(cmake/schemas.cmake)

if(TOKENWIRE_PYTHON)
  add_subdirectory(python)
endif()

if(TOKENWIRE_LIBRARY)
  include(cmake/library.cmake)
  include(cmake/install.cmake)
  add_subdirectory(examples)
endif()

if(TOKENWIRE_BENCH)
  add_subdirectory(bench/c)
endif()

if(TOKENWIRE_FUZZ)
  add_subdirectory(fuzz)
endif()

# The benchmark builds this by itself. Here it is for the warnings and for clang-tidy.
if(TOKENWIRE_PYTHON AND TOKENWIRE_TESTS)
  add_subdirectory(bench/objects)
endif()

if(TOKENWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
