/* What the detokenizer remembers of each request, found by the request's id.
 *
 * A request that ends without a last row can leave its state behind, so the number of states has a
 * limit. At that limit, the oldest state is evicted to make room for a new one. */
#ifndef TW_SGLANG_DETOKENIZER_REQUEST_STATES_H
#define TW_SGLANG_DETOKENIZER_REQUEST_STATES_H

#include "base/recent_names.h"
#include "text/stream.h"

enum {
    TW_USUAL_RID_SIZE = 32, /* An id of this size is compared without a call to memcmp. */
};

typedef struct tw_request_state {
    struct tw_request_state *older, *newer;
    bool keeps_stop;
    tw_text_stream stream;

    /* These follow the end of the stream, so that all that a row reads lies together in memory. */
    struct tw_request_state *next_in_bucket;
    uint64_t received; /* the number of output tokens so far */
    tw_span route;     /* the address of the request's worker; its data is NULL if there is none */
    size_t rid_size;
    uint8_t rid[];
} tw_request_state;

/* A zeroed table is empty, and can be searched and reset. */
typedef struct tw_request_states {
    tw_request_state **buckets;
    size_t bucket_count, count, capacity;
    uint64_t secret[2]; /* Clients choose the ids, and must not know which of them collide. */
    tw_request_state *oldest, *newest;
    bool has_evicted;
    tw_recent_names endings; /* the tw_ending of requests that ended without a last row */
} tw_request_states;

bool tw_states_init(tw_request_states *states, size_t capacity, tw_error *error);

void tw_states_reset(tw_request_states *states);

/* Adds a state whose stream is zeroed, in place of any that the id has. Returns NULL if out of
 * memory. */
tw_request_state *tw_states_add(tw_request_states *states, tw_span rid, tw_span route);

/* Frees a state. Does nothing for NULL. */
void tw_states_remove(tw_request_states *states, tw_request_state *state);

/* How a request ended, if not by its last row. More rows may still come for it. */
typedef enum tw_ending {
    TW_NOT_ENDED,          /* as far as is known */
    TW_ENDED_BY_RELEASE,   /* SGLang has aborted it, and has said so in a DetokenizeReleaseReq */
    TW_ENDED_BY_NOTICE,    /* a failure notice has gone the way that its rows go */
    TW_ENDED_BY_BROADCAST, /* its worker was unknown, so the notice has gone a longer way, to all */
} tw_ending;

/* Frees the request's state if it has one, and remembers the ending among the last 16,384. */
void tw_states_end(tw_request_states *states, tw_span rid, tw_ending ending);

/* For a request that has no state. */
tw_ending tw_states_ending(const tw_request_states *states, tw_span rid);

/* Returns NULL if the id has no state. */
tw_request_state *tw_states_find(const tw_request_states *states, tw_span rid);

/* Does the same, but first tries a guess, which may be NULL. A running batch has its requests in
 * the order in which they came, so a row's state is mostly the `newer` of the row before. */
TW_INLINE tw_request_state *tw_states_guess(const tw_request_states *states,
                                            tw_request_state *guess, tw_span rid)
{
    if (!guess || guess->rid_size != rid.size)
        return tw_states_find(states, rid);
    __builtin_prefetch(guess->newer);
    const bool is_right = rid.size == TW_USUAL_RID_SIZE
                              ? memcmp(guess->rid, rid.data, TW_USUAL_RID_SIZE) == 0
                              : memcmp(guess->rid, rid.data, rid.size) == 0;
    return is_right ? guess : tw_states_find(states, rid);
}

#endif
