/* What loading a pickle would build, and what it would call. */
#ifndef TW_CLI_CALLS_H
#define TW_CLI_CALLS_H

#include <jansson.h>
#include <tokenwire/schema.h>

#include "pickle/reader.h"

/* Reads the next pickle, and adds names to two arrays that hold each name once:
 *
 *   classes  of the objects that it builds;
 *   calls    whatever else it calls. Only the schema's classes, and the few functions that rebuild
 *            containers and buffers, are known to do nothing but build.
 *
 * If the pickle cannot be read to its end, the arrays get what came before the error. */
void survey_pickle(const tw_schema *schema, tw_unpickler *u, json_t *classes, json_t *calls);

#endif
