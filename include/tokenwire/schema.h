/* Schemas: the layout of every message of one SGLang release, or of your own classes. */
#ifndef TOKENWIRE_SCHEMA_H
#define TOKENWIRE_SCHEMA_H

#include <tokenwire/base.h>

/* Any number of threads may use one schema. It must outlive the messages, builders and channels
 * that were made with it. It owns its types, and every string that the functions below return. */
typedef struct tw_schema tw_schema;

/* A message type, or a struct that messages contain. */
typedef struct tw_type tw_type;

/* Loads the built-in schema of a release, such as "0.5.18", or else the schema file at that path.
 * Returns NULL on an error. */
TW_API tw_schema *tw_schema_load(const char *release_or_path, tw_error *error);

/* The same from the text of a schema file, which is not kept. */
TW_API tw_schema *tw_schema_parse(const char *json, size_t size, tw_error *error);

/* NULL is fine. */
TW_API void tw_schema_free(tw_schema *schema);

/* The built-in releases, oldest first, then NULL. The strings are static. */
TW_API const char *tw_schema_builtin(size_t index);

/* The release, or the module that was exported. */
TW_API const char *tw_schema_name(const tw_schema *schema);

/* Replaces the limits of 2 GiB and 256 levels. Call it before the schema is shared. Each level of
 * nesting can take about 1 KiB of stack. */
TW_API void tw_schema_set_limits(tw_schema *schema, tw_limits limits);

/* The types in turn, then NULL. */
TW_API const tw_type *tw_schema_type(const tw_schema *schema, size_t index);

/* The type with this name, tag or qualified name, or NULL. */
TW_API const tw_type *tw_schema_find(const tw_schema *schema, const char *name);

TW_API const char *tw_type_name(const tw_type *type);

/* False for a struct that the peer only expects inside a message. */
TW_API bool tw_type_is_message(const tw_type *type);

/* Equal in two schemas if they lay the type out alike. See docs/wire-format.md. */
TW_API uint64_t tw_type_fingerprint(const tw_type *type);

/* The library owns these, and a later version may add members at the end. */
typedef struct tw_field {
    const char *name;
    const char *annotation; /* as Python spells it: "list[int] | None" */
    bool required;          /* the schema has no default for it */
} tw_field;

/* The fields in the order in which they travel, then NULL. */
TW_API const tw_field *tw_type_field(const tw_type *type, size_t index);

/* The field with this name, or NULL. */
TW_API const tw_field *tw_type_find(const tw_type *type, const char *name);

#endif
