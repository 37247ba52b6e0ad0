/* The sending side of a router: its peers, and the frames that wait for those that are absent.
 *
 * A target is a peer that the router is given. A worker is one that a frame names: workers come and
 * go, and take turns with a limited number of sockets.
 *
 * Frames for an absent peer are held, in order, so that it does not stop the traffic of the others.
 * They are given up once the host's patience is out, or too many bytes are held. */
#ifndef TW_ROUTER_PEER_H
#define TW_ROUTER_PEER_H

#include "base/counters.h"
#include "base/names.h"
#include "router/log.h"

typedef struct tw_peer {
    tw_socket *socket; /* a worker may have none */
    struct tw_held_frame *first_held, *last_held;
    size_t held_bytes;
    size_t unread_bytes; /* in its socket, when last checked */
    uint64_t progressed; /* when it last read something, or had nothing to read */
    uint64_t connected;  /* when its socket was opened */
    bool is_worker;
    bool warned, given_up; /* since it was last there. Nothing is held for one that is given up */
    bool is_closed;        /* by a router that is stopping: it is sent nothing more */

    /* For the stage. */
    bool registered;
    size_t *rows, row_count;

    char name[]; /* a worker's endpoint */
} tw_peer;

/* Told of each frame that goes no further. `peer` is whom it was for, or NULL. It may send. */
typedef void tw_dropped_fn(void *user, const tw_peer *peer, tw_span frame, const char *reason);

/* With the first four set and the rest zeroed, it is empty and ready. */
typedef struct tw_peers {
    tw_host *host;
    tw_log log;
    tw_dropped_fn *dropped;
    void *user;

    tw_counters counters;
    const tw_frame *received; /* the one in hand, which can be sent on without a copy */

    tw_peer **all;
    size_t count, capacity;
    tw_names by_endpoint;
    size_t held_bytes, unread_bytes;
    size_t worker_sockets, next_turn;
    uint64_t due; /* when to tend them next */
} tw_peers;

/* Those of the frame in hand. Whatever is made of that frame may name them. */
static inline tw_slots tw_peers_slots(const tw_peers *peers)
{
    return peers->received ? peers->received->slots : (tw_slots){0};
}

/* `name` is for the log. NULL if out of memory. */
tw_peer *tw_peers_add(tw_peers *peers, tw_socket *socket, const char *name);

/* The worker at an endpoint, or NULL with the reason. It lasts until they are next tended. */
tw_peer *tw_peers_reach(tw_peers *peers, tw_span endpoint, tw_error *error);

/* Sends a native frame, or holds it if it `may_wait`. An absent peer that it may not wait for is
 * TW_ERR_TIMEOUT. */
bool tw_peer_send(tw_peers *peers, tw_peer *peer, tw_span frame, bool may_wait, tw_error *error);

/* Logs, counts and reports a frame that goes no further. */
void tw_peers_drop(tw_peers *peers, const tw_peer *peer, tw_span frame, const char *reason);

/* Drops what is held for a peer, unless it can be sent now. */
void tw_peer_give_up(tw_peers *peers, tw_peer *peer, const char *reason);

/* Sends what is held to those that have come, gives up on those that are late, and forgets the
 * workers that have gone. While the router `is_stopping`, one that does not read is late too. */
void tw_peers_tend(tw_peers *peers, uint64_t now, bool is_stopping);

/* Drops what is held, without a report. */
void tw_peers_reset(tw_peers *peers);

#endif
