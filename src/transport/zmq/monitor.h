/* What libzmq tells only to a socket's monitor: how its handshakes went, and who has hung up. */
#ifndef TW_TRANSPORT_ZMQ_MONITOR_H
#define TW_TRANSPORT_ZMQ_MONITOR_H

#include "base/error.h"

typedef struct tw_connection {
    int descriptor;
    bool is_live; /* the kernel has been seen to hold none of its bytes, or more than a handshake */
} tw_connection;

/* libzmq says that it has admitted a peer, but not on which connection. So all that were open at
 * that moment are *candidates*. Unless two handshakes overlap, the candidates are the peers. If
 * they do, the others are *strays*, which will never get a frame. */
typedef struct tw_connections {
    tw_connection *all; /* in the order in which they were made, so the candidates come first */
    size_t count, candidates;
} tw_connections;

/* A zeroed one is closed, and knows nothing. */
typedef struct tw_monitor {
    void *events;
    tw_connections open;
    unsigned peers;    /* that have been admitted, and are still there */
    unsigned failures; /* of handshakes, since one last succeeded */
    unsigned doubts;   /* candidates that have ended, of which one may have been the only peer */
    bool has_heard;    /* any event at all */
    bool hung_up;      /* a peer has, since the owner cleared this */
    bool has_ended;    /* no event will follow: the socket has closed, or its context is ending */
} tw_monitor;

bool tw_monitor_open(tw_monitor *monitor, void *context, void *socket);

/* Takes in the events that have come. */
void tw_monitor_update(tw_monitor *monitor);

/* Ends the doubts. Only the socket itself can tell its owner whether it still has the peer. */
void tw_monitor_resolve(tw_monitor *monitor, bool has_peer);

/* The bytes that the kernel has not yet delivered to the candidates. With `skips_greetings`, less
 * what looks like a greeting that a stray has left unread. A sender that only waits for these bytes
 * need not guess, since libzmq hangs up on a stray after 30 seconds. */
size_t tw_monitor_in_kernel(tw_monitor *monitor, bool skips_greetings);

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

#endif
