/* Types in words, for error messages. */
#ifndef TW_SCHEMA_DESCRIBE_H
#define TW_SCHEMA_DESCRIBE_H

#include "schema/type.h"

typedef struct tw_description {
    char text[160]; /* terminated; ends in "..." if the type did not fit */
} tw_description;

/* As Python would annotate it: "list[int] | None". */
tw_description tw_describe(const tw_type *type);

#endif
