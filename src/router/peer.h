/* The sending side of a router: its peers, and the frames that wait for those not connected.
 *
 * A bound socket without a peer blocks its sender. Here the frame is held instead, in order, so
 * that one absent peer does not stop the traffic of the others. */
#ifndef TW_ROUTER_PEER_H
#define TW_ROUTER_PEER_H

#include "base/names.h"
#include "router/router.h"
#include "shm/pooled.h"

typedef struct tw_held_frame {
    struct tw_held_frame *next;
    size_t size;
    uint8_t data[]; /* as the peer will get it */
} tw_held_frame;

typedef struct tw_outlet {
    tw_target target;
    struct tw_outlet *next;
    tw_held_frame *first_held, *last_held;
    size_t held_size; /* in bytes, which the frame limit bounds */
    bool registered;  /* a tokenizer worker that hears of each pause */
    size_t *rows;     /* its share of the batch that is being split */
    size_t row_count;
} tw_outlet;

/* With the first three set and the rest zeroed, it is empty and ready. */
typedef struct tw_outlets {
    const tw_router_io *io;
    void *host;
    tw_limits limits;

    tw_outlet *first;
    tw_names by_endpoint;
    tw_senders senders;
    size_t held; /* frames, in all */
    tw_router_counters counters;
} tw_outlets;

void tw_outlets_log(tw_outlets *all, tw_severity severity, const char *format, ...) TW_PRINTF(3, 4);

/* Logs and counts a frame that goes no further, and gives back its pooled buffers. */
void tw_outlets_drop(tw_outlets *all, tw_span frame, const char *reason);

/* NULL if out of memory. */
tw_outlet *tw_outlets_add(tw_outlets *all, tw_target target);

/* The outlet to a tokenizer worker, which is connected at its first use. */
tw_outlet *tw_outlets_reach(tw_outlets *all, tw_span endpoint, tw_error *error);

/* Sends now, holds for later, or drops: the caller is done with the frame. */
void tw_outlet_send(tw_outlets *all, tw_outlet *outlet, tw_span frame);

/* For a peer that may never come back. False, and nothing is held, unless it is connected. */
bool tw_outlet_offer(tw_outlets *all, tw_outlet *outlet, tw_span frame);

/* Takes the oldest frame that is held for a peer, or NULL. The caller frees it. */
tw_held_frame *tw_outlet_take_held(tw_outlets *all, tw_outlet *outlet);

/* Sends what is held to the peers that have connected since. */
void tw_outlets_retry(tw_outlets *all);

/* Drops all that is held. */
void tw_outlets_give_up(tw_outlets *all);

void tw_outlets_reset(tw_outlets *all);

#endif
