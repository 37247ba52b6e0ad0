/* What changed between two schemas. */
#ifndef TW_CLI_SCHEMA_DIFF_H
#define TW_CLI_SCHEMA_DIFF_H

#include <jansson.h>
#include <tokenwire/schema.h>

/* A new report: the "changes", each with whether it can be read in either direction, and whether
 * the two are "compatible", which they are if no change cannot. */
json_t *diff_schemas(const tw_schema *before, const tw_schema *after);

#endif
