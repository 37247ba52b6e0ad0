/* Whether native mode would carry what is pickled in a server's traffic, and with which classes
 * allowed. It judges by the names in the pickles, since nothing may be imported on their word. */
#ifndef TW_CLI_TRIAL_H
#define TW_CLI_TRIAL_H

#include <jansson.h>
#include <tokenwire/schema.h>

#include "pickle/node.h"

typedef struct trial {
    json_t *allow;     /* an object whose keys are the classes */
    json_t *obstacles; /* a tally */

    /* Of the pickle in hand. A recording's own schema will do: it is the server's allow list. */
    const tw_schema *schema;
    json_t *type;
} trial;

/* Takes a global, or whatever else is called, that no trusted schema vouches for. `call` is NULL
 * if it is used as a value. */
void try_name(trial *t, const tw_node *named, const tw_node *call);

/* Takes the error at which the reader stopped, if any. */
void try_error(trial *t, const tw_error *error);

/* "yes", "with TOKENWIRE_ALLOW", "no", or "unknown" unless the input `is_whole`. */
const char *trial_verdict(const trial *t, bool is_whole);

/* A new array of the classes to allow. They are safe to paste into a shell. */
json_t *trial_classes(const trial *t);

#endif
