find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

sources_in(sources python/ext python/ext/codec python/ext/libzmq python/ext/transport
           python/ext/stream python/ext/sglang ${socket_folders})
Python_add_library(_core MODULE WITH_SOABI ${sources})
target_include_directories(_core PRIVATE ext)
target_link_libraries(_core PRIVATE tokenwire_core)
# Unaligned, the inner loops run up to 7% faster or slower after a change anywhere else.
target_compile_options(_core PRIVATE -fno-plt -falign-functions=64)

# The hot loops cross files.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_optimize_at_link)
set_target_properties(_core tokenwire_core PROPERTIES
  INTERPROCEDURAL_OPTIMIZATION_RELEASE ${can_optimize_at_link})

# The command, from the library's own sources. ext/command stands in for jansson, and libzmq is
# pyzmq's. They are compiled apart from _core, whose linking would otherwise take them all in.
sources_in(shared ${core_folders} ${socket_folders} ${library_folders} tools/cli)
add_library(command_objects OBJECT ${shared} ${releases_source})
target_include_directories(command_objects PUBLIC ext/command ../include ../src ../tools)
set_target_properties(command_objects PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

sources_in(edge python/ext/command python/ext/libzmq)
Python_add_library(_command MODULE WITH_SOABI ${edge})
target_include_directories(_command PRIVATE ext)
target_link_libraries(_command PRIVATE command_objects tokenwire_schemas pthread)

install(TARGETS _core _command DESTINATION tokenwire)
if(SKBUILD)
  install(FILES ../docs/tokenwire.1 DESTINATION ${SKBUILD_DATA_DIR}/share/man/man1)
endif()
install(FILES tokenwire.pth _tokenwire_hook.py DESTINATION .)
