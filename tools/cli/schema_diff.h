/* What changed between two schemas. */
#ifndef TW_CLI_SCHEMA_DIFF_H
#define TW_CLI_SCHEMA_DIFF_H

#include <jansson.h>
#include <tokenwire/schema.h>

/* A new report: the "changes", and whether the two are "compatible", which they are if every
 * message that both have is laid out alike. */
json_t *diff_schemas(const tw_schema *before, const tw_schema *after);

#endif
