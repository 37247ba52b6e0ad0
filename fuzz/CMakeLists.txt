find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Embed)

add_custom_target(fuzzers DEPENDS _core tokenwire)

function(add_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.c ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

function(add_library_fuzzer name)
  add_fuzzer(${name} support.c ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE tokenwire_internal)
endfunction()

foreach(name IN ITEMS msgpack pickle schema json split link text stream)
  add_library_fuzzer(${name})
endforeach()

sources_in(commands tools/cli)
add_library_fuzzer(recording ${commands})
target_link_options(fuzz_recording PRIVATE -Wl,--wrap=tw_schema_builtin)

add_fuzzer(python)
add_library_fuzzer(differential)
foreach(name IN ITEMS python differential)
  target_link_libraries(fuzz_${name} PRIVATE Python::Python)
  set_target_properties(fuzz_${name} PROPERTIES ENABLE_EXPORTS ON)
endforeach()
