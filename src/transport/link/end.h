/* What a link's sender and receiver have in common. */
#ifndef TW_TRANSPORT_LINK_END_H
#define TW_TRANSPORT_LINK_END_H

#include "base/clock.h"
#include "transport/events/events.h"
#include "transport/link/address.h"
#include "transport/transport.h"

typedef struct tw_link_end {
    tw_socket *zmq; /* NULL if the link is direct */
    tw_events events;
    uint32_t zmq_seen, monitor_seen, listener_seen;
    uint64_t now; /* when events were last collected */

    /* Where it meets peers, or NULL if it makes no more pipes. */
    char *endpoint;
    bool binds;
    int listener;
    uint64_t next_dial, pause;
} tw_link_end;

/* A connection to the end that has bound, or -1. Each try makes the pause before the next longer,
 * until `pause` is cleared. */
static inline int tw_end_dial(tw_link_end *end, tw_service service)
{
    if (!end->endpoint || end->binds || end->now < end->next_dial)
        return -1;
    end->pause = end->pause < 250 * TW_MS ? 2 * end->pause + TW_MS / 2 : end->pause;
    end->next_dial = end->now + end->pause;
    return tw_address_dial(end->endpoint, service);
}

#endif
