# The built-in schemas, as an object for the library and for the package's command.

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated}/tokenwire)

file(GLOB schemas CONFIGURE_DEPENDS schemas/*.json)
add_custom_command(
  OUTPUT ${generated}/builtin.c
  COMMAND ${CMAKE_COMMAND} -D FOLDER=${PROJECT_SOURCE_DIR}/schemas -D OUTPUT=${generated}/builtin.c
          -P ${CMAKE_CURRENT_LIST_DIR}/embed_schemas.cmake
  DEPENDS ${schemas} ${CMAKE_CURRENT_LIST_DIR}/embed_schemas.cmake)
add_library(tokenwire_schemas OBJECT ${generated}/builtin.c)
target_include_directories(tokenwire_schemas PRIVATE include src)
