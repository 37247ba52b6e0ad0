# cmake -D FOLDER=schemas -D OUTPUT=builtin.c -P embed_schemas.cmake
# Writes the table that src/convert/json/builtin.h declares.

file(GLOB files ${FOLDER}/*.json)
list(SORT files COMPARE NATURAL)

set(arrays "")
set(entries "")
foreach(file IN LISTS files)
  cmake_path(GET file STEM LAST_ONLY release)
  string(MAKE_C_IDENTIFIER "schema_${release}" array)
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND arrays "static const uint8_t ${array}[] = {${bytes}};\n")
  string(APPEND entries "    {\"${release}\", {${array}, sizeof ${array}}},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"convert/json/builtin.h\"\n\n${arrays}\n"
                     "const tw_builtin tw_builtins[] = {\n${entries}    {NULL, {NULL, 0}},\n};\n")
