/* What libzmq tells only to a socket's monitor: how its handshakes went, and who has hung up. */
#ifndef TW_TRANSPORT_ZMQ_MONITOR_H
#define TW_TRANSPORT_ZMQ_MONITOR_H

#include "base/error.h"

/* A zeroed one is closed, and knows nothing. */
typedef struct tw_monitor {
    void *events;
    unsigned peers;       /* that have been admitted, and are still there */
    int connection;       /* the descriptor of the last of them, while there are any */
    bool is_sure;         /* of that descriptor, since no other was in its handshake then */
    bool hung_up;         /* one of them has, since the owner cleared this */
    unsigned failures;    /* of handshakes, since one last succeeded */
    int newest;           /* the descriptor of the last connection to be made, or -1 if ended */
    unsigned connections; /* that are open, admitted or not */
    bool has_ended; /* no event will follow: the socket has closed, or its context is ending */
} tw_monitor;

bool tw_monitor_open(tw_monitor *monitor, void *context, void *socket);

/* Takes in the events that have come. */
void tw_monitor_update(tw_monitor *monitor);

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
