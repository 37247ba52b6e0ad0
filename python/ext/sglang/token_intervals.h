/* The TokenIntervals type: one series of SGLang's histogram of the time between tokens.
 *
 * prometheus_client takes microseconds for each observation, since it writes to a shared file. So
 * the rows of a batch are added up here, and the histogram gets their sum once. */
#ifndef TW_EXT_SGLANG_TOKEN_INTERVALS_H
#define TW_EXT_SGLANG_TOKEN_INTERVALS_H

#include "module.h"

typedef struct interval_bucket {
    double upper_bound;
    uint64_t tokens;
} interval_bucket;

typedef struct token_intervals {
    PyObject_VAR_HEAD PyObject *add_seconds; /* adds to the histogram's sum */
    PyObject *add_tokens;                    /* a tuple: for each bucket, what adds to its count */
    bool is_pending;                         /* it has observations that the histogram lacks */
    double seconds;
    interval_bucket buckets[];
} token_intervals;

/* Notes that `tokens` tokens, at least one, came `seconds` after those before them. */
void intervals_observe(token_intervals *self, double seconds, uint32_t tokens);

/* Gives the histogram what has been noted. False with an exception set. */
bool intervals_flush(token_intervals *self);

#endif
