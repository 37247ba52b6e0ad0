/* What libzmq tells only to a socket's monitor: how its handshakes went, and who has hung up. */
#ifndef TW_TRANSPORT_ZMQ_MONITOR_H
#define TW_TRANSPORT_ZMQ_MONITOR_H

#include "base/error.h"

/* A zeroed one is closed, and knows nothing. */
typedef struct tw_monitor {
    void *events;
    unsigned peers;    /* that have been admitted, and are still there */
    int connection;    /* the descriptor of the last of them, while there are any */
    bool hung_up;      /* one of them has, since the owner cleared this */
    unsigned failures; /* of handshakes, since one last succeeded */
    int newest;        /* the descriptor of the last connection to be made */
    bool after_failure;
    bool was_admitted; /* a handshake has succeeded, at any time */
} tw_monitor;

bool tw_monitor_open(tw_monitor *monitor, void *context, void *socket);

/* Takes in the events that have come. */
void tw_monitor_update(tw_monitor *monitor);

/* Fails if a socket that connects has no peer because their handshake fails. */
bool tw_monitor_check_admission(const tw_monitor *monitor, tw_error *error);

/* Waits until a server has admitted the socket once, so that no frame is queued for one that will
 * refuse it. Takes the wait off the timeout. Statuses are those of a transport's calls. */
tw_status tw_monitor_await_admission(tw_monitor *monitor, int *timeout, tw_error *error);

void tw_monitor_close(tw_monitor *monitor, void *socket);

#endif
