/* The loop of a router: it takes frames from its inputs and gives each, as a native frame, to a
 * stage, which sends to its peers.
 *
 * A router never blocks on a send and never stops on input: what it cannot deliver it logs, counts
 * and reports to the stage. It belongs to one thread at a time. */
#ifndef TW_ROUTER_ROUTER_H
#define TW_ROUTER_ROUTER_H

#include "router/peer.h"

typedef struct tw_stage {
    /* Sends on a frame from the input of this index, or what it makes of it, or drops it. */
    void (*route)(void *state, size_t input, tw_span frame);
    tw_dropped_fn *dropped; /* lets the stage tell whoever waits for the frame */
    void *state;
} tw_stage;

typedef struct tw_router {
    tw_stage stage;
    tw_socket *inputs[TW_MAX_AWAITED]; /* NULL for those that it does not have */
    tw_peers peers;
} tw_router;

/* Borrows the host and the inputs, and must not be moved. */
void tw_router_init(tw_router *router, tw_host *host, tw_stage stage,
                    tw_socket *const inputs[TW_MAX_AWAITED]);

void tw_router_reset(tw_router *router);

/* Routes one frame as if it had come from this input, but for counting it as received. */
void tw_router_route(tw_router *router, size_t input, tw_span frame);

/* Sees to its peers, if that is due. For a router that is given its frames, and is never run. */
void tw_router_tend(tw_router *router);

/* Routes what arrives for this long, or until a signal, and sleeps in between. It fails if an input
 * does. */
bool tw_router_run(tw_router *router, int milliseconds, tw_error *error);

/* Routes what has arrived, and waits while its peers read it. The rest is dropped. */
bool tw_router_flush(tw_router *router, tw_error *error);

#endif
