find_package(cmocka CONFIG REQUIRED)

# One program for each file, which mirrors a file of src/ or tools/. Those in library/ test the
# whole.
file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)
foreach(source IN LISTS tests)
  cmake_path(REMOVE_EXTENSION source OUTPUT_VARIABLE name)
  string(REPLACE "/" "_" name ${name})
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  target_link_libraries(${name} PRIVATE tokenwire_internal ${CMOCKA_LIBRARIES})
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# These include library/heap.h.
foreach(name IN ITEMS library_allocation_test library_growth_test stream_template_test)
  target_link_options(${name} PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=free)
endforeach()

# The command is no part of the library.
target_sources(cli_verdict_test PRIVATE ${PROJECT_SOURCE_DIR}/tools/cli/verdict.c)

find_package(Threads REQUIRED)
target_link_libraries(library_threads_test PRIVATE Threads::Threads)
