/* What libzmq tells only to a socket's monitor: how its handshakes went, and who has hung up. */
#ifndef TW_TRANSPORT_ZMQ_MONITOR_H
#define TW_TRANSPORT_ZMQ_MONITOR_H

#include "transport/zmq/ledger.h"

enum {
    TW_HANDSHAKE_MS = 5000, /* the longest that we wait for one */
};

/* libzmq says that it has admitted a peer, but not on which connection. So all that were open at
 * that moment are *candidates*. Unless two handshakes overlap, the candidates are the peers. If
 * they do, the others are *strays*, which get no frame and are gone when their handshake times out.
 *
 * So the end of a candidate raises a *doubt*. A peer has gone once there are fewer candidates than
 * peers, and none has if there are still enough when all strays have timed out. */
typedef struct tw_connections {
    struct tw_connection *all; /* in the order in which they were made, so the candidates first */
    size_t count, candidates;
} tw_connections;

/* A zeroed one is closed, and knows nothing. */
typedef struct tw_monitor {
    void *events;
    tw_connections open;
    uint64_t admitted_at; /* when the last peer was */
    unsigned peers;       /* that have been admitted, and are not known to have gone */
    unsigned doubts;
    unsigned changes;    /* to the candidates, ever */
    unsigned failures;   /* of handshakes, since one last succeeded */
    unsigned last_event; /* or 0 */
    bool has_ended;      /* no event will follow: the socket has closed, or its context is ending */

    /* Where the socket connects, libzmq gives up for good on a server whose handshake does not fit,
     * and drops what is queued for it. It does dial again after one that only hangs up. */
    unsigned refusals;
    tw_error refusal; /* the first */

    /* The owner clears these. */
    bool has_new_doubt, has_new_refusal;
    bool hung_up; /* a doubt has turned out to be a peer's end */
} tw_monitor;

bool tw_monitor_open(tw_monitor *monitor, void *context, void *socket);

/* Takes in the events that have come. */
void tw_monitor_update(tw_monitor *monitor);

/* For an owner whose socket has told it that no peer is left. */
void tw_monitor_lose_peers(tw_monitor *monitor);

/* For an owner that has found out about a refusal. */
void tw_monitor_add_refusal(tw_monitor *monitor, const char *server, bool is_for_keys);

/* Whether libzmq is due to have hung up on every stray, if it allows them TW_HANDSHAKE_MS. */
bool tw_monitor_outlasts_strays(const tw_monitor *monitor);

/* The bytes that the kernel has not yet delivered to the candidates. A stray may leave libzmq's
 * greeting unread. */
tw_in_kernel tw_monitor_in_kernel(const tw_monitor *monitor);

/* Fails if a socket that connects has no peer because their handshake fails. */
bool tw_monitor_check_admission(const tw_monitor *monitor, tw_error *error);

/* After a connect: if a server is there, waits until it has admitted or refused the socket, so that
 * no frame is taken for one that refuses. An absent server costs a quarter of a second. */
void tw_monitor_await_verdict(tw_monitor *monitor);

/* Waits for more events, for `timeout` milliseconds or for ever if it is -1, and takes them in.
 * False once the monitor has ended. It does not touch the socket, so another thread may be using
 * that. */
bool tw_monitor_wait(tw_monitor *monitor, int timeout);

/* `socket` may be NULL if the monitor has ended. */
void tw_monitor_close(tw_monitor *monitor, void *socket);

/* Closes the socket, waits until it is gone, and closes its monitor, which need not be open. */
void tw_monitor_close_socket(tw_monitor *monitor, void *context, void *socket);

#endif
