/* The files of schemas/, which cmake/embed_schemas.cmake turns into this table. */
#ifndef TW_CONVERT_JSON_BUILTIN_H
#define TW_CONVERT_JSON_BUILTIN_H

#include "wire/writer.h"

enum {
    TW_LARGEST_SCHEMA = 64 << 20,
};

typedef struct tw_builtin {
    const char *name;
    tw_span text;
} tw_builtin;

/* Oldest first. The entry after the last has no name. */
extern const tw_builtin tw_builtins[];

/* The text of a built-in schema, or of a file, which it reads into `w`. */
tw_span tw_schema_text(const char *release_or_path, tw_writer *w);

#endif
