/* Frames from one sender to one receiver.
 *
 * They go by a ring. An eventfd wakes whichever side sleeps. A Unix connection hands over those two
 * and the frames' slots, and its hang-up tells each side that the other is gone. */
#ifndef TW_TRANSPORT_LINK_PIPE_H
#define TW_TRANSPORT_LINK_PIPE_H

#include <sys/types.h>

#include "shm/handover.h"
#include "shm/ring.h"
#include "transport/events/events.h"
#include "transport/transport.h"

/* The flags of a side of the ring. */
enum {
    TW_PIPE_CLOSED = 1,   /* it will touch the ring no more */
    TW_PIPE_REFUSES = 2,  /* the receiver wants no more frames this way */
    TW_PIPE_MEASURED = 4, /* the sender reports what is unread, so the receiver must not */
};

typedef struct tw_pipe {
    tw_ring ring; /* not yet mapped while a receiver awaits the greeting */
    const tw_events *events;
    int connection, bell;
    uint32_t seen; /* of the connection */
    uint64_t id;   /* the sender's choice */
    bool is_open;  /* all that the sender gave ZeroMQ comes before its frames */

    uint64_t deadline; /* of the wait for it to open; or once it has, of a receiver's pause */
    uint64_t sent;     /* frames, once the sender has taken the ring back */

    /* The receiver's. */
    tw_slots slots;  /* that have come for the next frame */
    uint32_t handed; /* the same, with those that could not be mapped */
    bool is_proven;  /* the sender has been seen on ZeroMQ too */
} tw_pipe;

/* Takes the connection in any case. NULL if the system refuses. */
tw_pipe *tw_pipe_create(const tw_events *events, int connection);

/* Tells the peer, unless the events have been closed, as they are first in a forked child. NULL is
 * fine. */
void tw_pipe_destroy(tw_pipe *pipe);

/* The peer will write, or read, no more. What it has done by now is all that it does. */
static inline bool tw_pipe_is_deserted(const tw_pipe *pipe)
{
    return pipe->seen & (EPOLLRDHUP | EPOLLHUP) ||
           (pipe->ring.states && tw_ring_peer(&pipe->ring)->flags & TW_PIPE_CLOSED);
}

/* The process at the other end, or 0 if it is not in this one's namespace. */
pid_t tw_pipe_peer(const tw_pipe *pipe);

/* The sender makes the ring and the bell, and hands them over with an id. */
bool tw_pipe_greet(tw_pipe *pipe, uint64_t id);
tw_handed tw_pipe_take_greeting(tw_pipe *pipe);

/* Whether `frames` frames and `bytes` bytes are unread. If so, there is an event once fewer are. */
bool tw_pipe_is_full(tw_pipe *pipe, uint64_t frames, size_t bytes);

/* Slots that cannot be handed over go in the frame. Adds the bytes of the others to `*pooled`. */
bool tw_pipe_send(tw_pipe *pipe, const tw_frame *frame, uint64_t *pooled, tw_error *error);

/* Takes a frame from a ring that is not empty. It stays there after TW_ERR_MEMORY, and after
 * TW_ERR_TIMEOUT, which means that the process is out of descriptors. TW_ERR_MALFORMED means that
 * the peer has damaged the pipe. */
tw_status tw_pipe_receive(tw_pipe *pipe, int *spare, tw_frame *frame);
void tw_pipe_release(tw_frame *frame);

#endif
