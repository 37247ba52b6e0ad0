/* Messages as JSON, and types as JSON Schema. docs/schemas.md specifies both.
 *
 * A returned string is terminated, and is the caller's to free with tw_free. NULL is an error. */
#ifndef TOKENWIRE_JSON_H
#define TOKENWIRE_JSON_H

#include <tokenwire/message.h>

enum {
    TW_JSON_PRETTY = 1, /* indent it */
    TW_JSON_TYPE = 2,   /* open the outermost struct with "$type" */
    TW_JSON_ASCII = 4,  /* escape every other character */
};

/* `flags` is 0 or a sum of the above. */
TW_API char *tw_to_json(tw_value value, unsigned flags, tw_error *error);

/* Builds a message of the named type, with the checks and defaults of tw_builder_finish. If `type`
 * is NULL the JSON's "$type" names it, and JSON with none becomes a plain value. */
TW_API tw_message *tw_from_json(const tw_schema *schema, const char *type, const char *json,
                                size_t size, tw_error *error);

/* A JSON Schema (2020-12) of the named type. */
TW_API char *tw_json_schema(const tw_schema *schema, const char *type, tw_error *error);

/* An OpenAPI 3.1 document whose components are the `count` named types and all that they contain,
 * or every type if `count` is 0. */
TW_API char *tw_openapi(const tw_schema *schema, const char *const *types, size_t count,
                        tw_error *error);

#endif
