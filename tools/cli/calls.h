/* What loading a pickle would build, and what it would call. */
#ifndef TW_CLI_CALLS_H
#define TW_CLI_CALLS_H

#include <jansson.h>
#include <tokenwire/schema.h>

#include "cli/trial.h"
#include "pickle/reader.h"

/* Takes the schema's classes as known to do nothing but build. Never give it a recording's own:
 * whoever wrote the pickles could have listed any function in that. */
void trust_schema(const tw_schema *schema);

/* Reads the rest of the input, and adds names to two arrays that hold each name once:
 *
 *   classes  of the objects that it builds;
 *   calls    whatever else it calls, passes on or imports, even past an error in it.
 *
 * The trial is told of the second kind. */
void survey_pickles(tw_unpickler *u, json_t *classes, json_t *calls, trial *t);

#endif
