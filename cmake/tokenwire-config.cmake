# Gives tokenwire::tokenwire, the shared library, and tokenwire::static.

# Only the static library needs these.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(tokenwire_zmq QUIET IMPORTED_TARGET libzmq)
  pkg_check_modules(tokenwire_jansson QUIET IMPORTED_TARGET jansson)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/tokenwire-targets.cmake)
