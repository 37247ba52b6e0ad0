/* The files of schemas/, which cmake/embed_schemas.cmake turns into this table. */
#ifndef TW_CONVERT_JSON_BUILTIN_H
#define TW_CONVERT_JSON_BUILTIN_H

#include "base/base.h"

typedef struct tw_builtin {
    const char *name;
    tw_span text;
} tw_builtin;

/* Oldest first. The entry after the last has no name. */
extern const tw_builtin tw_builtins[];

#endif
