/* What a detokenizer remembers of each request, by its id. Past a limit the oldest is forgotten. */
#ifndef TW_SGLANG_DETOKENIZER_REQUEST_STATES_H
#define TW_SGLANG_DETOKENIZER_REQUEST_STATES_H

#include "text/stream.h"

enum {
    TW_USUAL_RID_SIZE = 32, /* compared with no call */
};

typedef struct tw_request_state {
    struct tw_request_state *older, *newer;
    bool keeps_stop;
    tw_text_stream stream;

    /* What each row reads lies together, from the end of the stream on. */
    struct tw_request_state *next_in_bucket;
    uint64_t received; /* output tokens */
    tw_span route;     /* its data is NULL if there is none */
    size_t rid_size;
    uint8_t rid[];
} tw_request_state;

/* A zeroed table is empty, and can be searched and reset. */
typedef struct tw_request_states {
    tw_request_state **buckets;
    size_t bucket_count, count, capacity;
    uint64_t secret[2]; /* clients choose the ids, and must not know which of them collide */
    tw_request_state *oldest, *newest;
} tw_request_states;

bool tw_states_init(tw_request_states *states, size_t capacity, tw_error *error);

void tw_states_reset(tw_request_states *states);

/* Replaces any state of the same id. The new one's stream is zeroed. NULL if out of memory. */
tw_request_state *tw_states_add(tw_request_states *states, tw_span rid, tw_span route);

/* NULL is fine. */
void tw_states_remove(tw_request_states *states, tw_request_state *state);

/* NULL if there is none. */
tw_request_state *tw_states_find(const tw_request_states *states, tw_span rid);

/* The same, with a guess, which may be NULL. A running batch has its requests in the order in which
 * they came, so a row's state is mostly the `newer` of the row before. */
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
