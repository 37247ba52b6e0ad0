/* What a link's sender and receiver have in common: their pipes, their ZeroMQ socket, and the two
 * ways in which they hear of events. All of it is under the lock of `watched`. */
#ifndef TW_TRANSPORT_LINK_END_H
#define TW_TRANSPORT_LINK_END_H

#include "base/places.h"
#include "transport/events/watcher.h"
#include "transport/link/options.h"
#include "transport/link/pipe.h"

/* The tag of an event is its kind, and for the last two an index. */
typedef enum tw_event_kind {
    TW_EVENT_NUDGE, /* an alarm of the watcher's, or the owner's bell */
    TW_EVENT_ZMQ,
    TW_EVENT_MONITOR, /* of the ZeroMQ socket */
    TW_EVENT_STOP,
    TW_EVENT_ENDPOINT,
    TW_EVENT_PIPE,
    TW_EVENT_KINDS,
} tw_event_kind;

static inline uint32_t tw_tag(tw_event_kind kind, size_t index)
{
    return (uint32_t)(index * TW_EVENT_KINDS + kind);
}

/* What the end that connects knows of its tries. */
typedef struct tw_dial {
    bool has_pipe;
    unsigned refusals; /* the pipes in a row that ended before the peer had said a word */
    uint64_t due, pause;
} tw_dial;

typedef struct tw_link_end {
    tw_watched watched;
    tw_events events; /* the owner's */
    tw_link_options options;
    tw_link_totals totals;
    size_t limit;

    tw_places pipes;
    /* The pipes that are worth a look. From each of the others an event comes when it is. */
    TAILQ_HEAD(, tw_pipe) awake;
    size_t awake_count;

    tw_socket *zmq;      /* NULL until some peer or endpoint needs it */
    bool has_key_folder; /* as the settings said when it was opened */
    bool is_direct;      /* it has one pipe, and will get no other */
    bool is_withdrawn;   /* others use its ZeroMQ socket, so the watcher must not */
    bool is_awaited;     /* the owner may be asleep */
} tw_link_end;

/* Takes the connection in any case. `dial` is NULL unless this end has dialled it. NULL if out of
 * memory. */
tw_pipe *tw_end_add_pipe(tw_link_end *end, int connection, tw_dial *dial);
void tw_end_remove_pipe(tw_link_end *end, tw_pipe *pipe);

/* The pipe in this place, if it has a ring. */
static inline tw_pipe *tw_end_ring_at(const tw_link_end *end, size_t index)
{
    tw_pipe *pipe = tw_places_get(&end->pipes, index);
    return pipe && pipe->ring.head.segment ? pipe : NULL;
}

/* Closes the connection of a pipe that is to stay, and lets its endpoint be dialled again. */
void tw_end_disconnect(tw_link_end *end, tw_pipe *pipe);

/* Puts a pipe at the end of the awake ones, unless it is among them; and takes it out. */
void tw_end_wake_pipe(tw_link_end *end, tw_pipe *pipe);
void tw_end_leave_pipe(tw_link_end *end, tw_pipe *pipe);

/* Has the owner look again, if it may be asleep. */
void tw_end_wake_owner(tw_link_end *end);

/* Opens the ZeroMQ socket, unless the end has it. */
bool tw_end_open_zmq(tw_link_end *end, tw_error *error);

/* Watches that socket. It is for after each of its endpoints, which may bring it a monitor. */
bool tw_end_watch_zmq(tw_link_end *end, tw_error *error);

/* Has the watcher watch it too, for a sender whose queue may wait for a plain peer. */
void tw_end_have_watcher_send(tw_link_end *end);

#endif
