/* The validator's fast path. A batch is mostly long lists of small values: numbers, None, request
 * ids, a few token ids. These functions pass over such values by their raw bytes, and stop at
 * anything else, valid or not, for the plain path to judge. */
#ifndef TW_MESSAGE_RUNS_H
#define TW_MESSAGE_RUNS_H

#include "schema/schema.h"

enum {
    TW_RUN_LEVELS = 3, /* how deep a value in a run may nest */
    TW_RUN_WIDTH = 15, /* and how many items it may have on each level */
};

/* Passes over up to `count` values of `type` at `*pos`, and returns how many. */
size_t tw_pass_run(const uint8_t **pos, const uint8_t *end, const tw_type *type, size_t count);

#endif
