find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ext/*.c)
# The transport, but for the table that links it to libzmq: ext/transport/libzmq.c has its own.
file(GLOB transport CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/transport/zmq/*.c)
list(FILTER transport EXCLUDE REGEX "/linked\\.c$")
Python_add_library(_core MODULE WITH_SOABI ${sources} ${transport})
target_include_directories(_core PRIVATE ext)
target_link_libraries(_core PRIVATE tokenwire_core)
target_compile_options(_core PRIVATE -fno-plt)

# The hot loops cross files.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_optimize_at_link)
set_target_properties(_core tokenwire_core PROPERTIES
  INTERPROCEDURAL_OPTIMIZATION_RELEASE ${can_optimize_at_link})

install(TARGETS _core DESTINATION tokenwire)
install(FILES tokenwire.pth _tokenwire_hook.py DESTINATION .)
