/* Tells whether a schema is the sender's.
 *
 * A native frame has a fingerprint, and a pickle names its fields. A stock frame has only their
 * order, and may leave out the last ones. So the frame of an older release can pass for a short one
 * of a newer release, with its values under the wrong names. */
#ifndef TW_CLI_FIT_H
#define TW_CLI_FIT_H

#include <tokenwire/message.h>

enum {
    MOST_BUILTINS = 64,
};

/* A zeroed one is ready. It loads the built-in schemas when they are first needed. */
typedef struct fitter {
    tw_schema *schemas[MOST_BUILTINS];
    size_t votes[MOST_BUILTINS];
    size_t count;
    bool has_warned;
} fitter;

/* tw_decode, which also refuses a short frame that another release explains in full. An error names
 * the built-in schemas that fit the frame. */
tw_message *decode_if_fitting(fitter *f, const tw_schema *schema, tw_span bytes, tw_error *error);

/* Gives a vote to each built-in schema that fits the frame. */
void cast_votes(fitter *f, tw_span bytes);

typedef struct schema_names {
    char text[160]; /* "0.5.15 or 0.5.18"; empty if there are none */
} schema_names;

/* Those with the most votes. It clears the votes. */
schema_names count_votes(fitter *f);

void fitter_reset(fitter *f);

#endif
