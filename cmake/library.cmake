# libtokenwire, <tokenwire/sglang.h> and the command.

find_package(PkgConfig REQUIRED)
pkg_check_modules(tokenwire_zmq REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(tokenwire_jansson REQUIRED IMPORTED_TARGET jansson>=2.14)
set(dependencies PkgConfig::tokenwire_zmq PkgConfig::tokenwire_jansson pthread)

# The layers above the core.
sources_in(upper_sources ${socket_folders} src/transport/zmq/linked ${library_folders})
add_library(tokenwire_upper OBJECT ${upper_sources})
target_link_libraries(tokenwire_upper PUBLIC tokenwire_core ${dependencies})
target_include_directories(tokenwire_upper PUBLIC tools)
set(objects $<TARGET_OBJECTS:tokenwire_core> $<TARGET_OBJECTS:tokenwire_upper>
    $<TARGET_OBJECTS:tokenwire_schemas>)

sources_in(command_sources tools/cli tools/main)
add_executable(tokenwire ${command_sources})
target_link_libraries(tokenwire PRIVATE tokenwire_core tokenwire_upper tokenwire_schemas)

list(SORT schemas COMPARE NATURAL)
add_custom_command(
  OUTPUT ${generated}/tokenwire/sglang.h
  COMMAND tokenwire schema c ${schemas} > ${generated}/tokenwire/sglang.h
  DEPENDS tokenwire)
add_custom_target(tokenwire_structs DEPENDS ${generated}/tokenwire/sglang.h)

add_library(tokenwire_shared SHARED ${objects})
add_library(tokenwire_static STATIC ${objects})
set_target_properties(tokenwire_shared PROPERTIES
  EXPORT_NAME tokenwire VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# The watcher's thread outlives the last channel by a moment, so its code must stay.
target_link_options(tokenwire_shared PRIVATE LINKER:-z,nodelete)
set_target_properties(tokenwire_static PROPERTIES EXPORT_NAME static)
foreach(library IN ITEMS tokenwire_shared tokenwire_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME tokenwire)
  add_dependencies(${library} tokenwire_structs)
  target_link_libraries(${library} PRIVATE ${dependencies})
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${generated}>)
endforeach()

# For our own programs, which may also use the headers of src/.
add_library(tokenwire_internal INTERFACE)
target_include_directories(tokenwire_internal INTERFACE src tools)
target_link_libraries(tokenwire_internal INTERFACE tokenwire_static ${dependencies})
