/* What loading a pickle would build, and what it would call. */
#ifndef TW_CLI_CALLS_H
#define TW_CLI_CALLS_H

#include <jansson.h>

#include "base/names.h"
#include "pickle/reader.h"

/* What is known to do nothing but build. A zeroed one knows nothing. */
typedef struct known_names {
    tw_names builders; /* each has the name of the class that comes of calling it */
    tw_names packages; /* that the schemas' classes are in */
} known_names;

/* Learns the built-in schemas, and the one that the user names, if any. A recording's own schema
 * vouches for nothing: whoever wrote the pickles could have listed any function in it. */
void learn_names(known_names *known, const char *schema);
void forget_names(known_names *known);

/* Reads the rest of the input, and adds names to two arrays that hold each name once:
 *
 *   classes  of the objects that it builds;
 *   calls    whatever else it calls, passes on or imports, even past an error in it. */
void survey_pickles(const known_names *known, tw_unpickler *u, json_t *classes, json_t *calls);

#endif
