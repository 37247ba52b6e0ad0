/* Aborts that overtook their requests. A scheduler ignores the abort of a request that it has not
 * seen, so the router remembers it for a while, and repeats it behind the request. */
#ifndef TW_SGLANG_ROUTERS_EARLY_ABORTS_H
#define TW_SGLANG_ROUTERS_EARLY_ABORTS_H

#include "base/recent_names.h"

#define TW_EARLY_ABORT_LIFETIME_NS ((uint64_t)30 * 1000 * 1000 * 1000)

/* The tables hold a deadline for each request id. Nothing is removed one by one: a table takes
 * entries for one lifetime, and is freed a lifetime later. A zeroed set is empty and ready. */
typedef struct tw_early_aborts {
    tw_names newer, older;
    uint64_t turnover;        /* when the newer table becomes the older */
    tw_recent_names requests; /* the ids of the requests that have passed */
} tw_early_aborts;

/* `now` is in nanoseconds and never goes back. */

/* Remembers that a request has passed, as one of the last 131,072 at least. */
void tw_early_aborts_note_request(tw_early_aborts *aborts, tw_span rid);

/* Remembers an abort, unless its request has passed. Returns false if out of memory. */
bool tw_early_aborts_add(tw_early_aborts *aborts, tw_span rid, uint64_t now);

/* Forgets the abort of `rid`, and says whether there was one. */
bool tw_early_aborts_take(tw_early_aborts *aborts, tw_span rid, uint64_t now);

/* Returns false if there is certainly nothing to take, which saves looking up an id. */
static inline bool tw_early_aborts_any(const tw_early_aborts *aborts)
{
    return aborts->newer.count > 0 || aborts->older.count > 0;
}

void tw_early_aborts_reset(tw_early_aborts *aborts);

#endif
