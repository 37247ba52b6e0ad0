pkg_search_module(msgpack REQUIRED IMPORTED_TARGET msgpack-c msgpack)

add_executable(validate_bench validate.c)
target_link_libraries(validate_bench PRIVATE tokenwire_shared PkgConfig::msgpack)

add_executable(build_bench build.c batch.c)
target_link_libraries(build_bench PRIVATE tokenwire_shared PkgConfig::msgpack)
