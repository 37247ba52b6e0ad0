# The units of the build. Each is a folder: a target takes all of its C files or none of them, and
# a folder inside it is another unit.

# The layers that need only the C library. Both libtokenwire and the Python extension have them.
set(core_folders
  src/base src/wire src/schema src/pickle src/split src/shm src/record src/router src/text
  src/stream
  src/sglang/protocol src/sglang/stage src/sglang/routers src/sglang/detokenizer)

# The sockets. They call libzmq through a table of functions, which one more folder must define:
# src/transport/zmq/linked in libtokenwire, and python/ext/libzmq in the Python package.
set(socket_folders src/transport/events src/transport/zmq src/transport/link)

# The rest of libtokenwire, which the Python extension has no use for.
set(library_folders
  src/message src/convert src/convert/json src/transport/channel src/sglang/client tools/structgen)

# Sets `variable` to the C files of the folders that follow, which are relative to the project.
function(sources_in variable)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()
