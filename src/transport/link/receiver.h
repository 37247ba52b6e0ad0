/* The receiving half of a link. It takes frames from its pipes and from ZeroMQ by turns.
 *
 * It looks only at the few pipes that have had a frame lately. Each of the others is *dormant*: its
 * sender has been asked to ring, so it costs nothing until it has a frame. */
#ifndef TW_TRANSPORT_LINK_RECEIVER_H
#define TW_TRANSPORT_LINK_RECEIVER_H

#include "transport/link/end.h"

typedef struct tw_receiver {
    tw_link_end *end;
    /* The pipes whose connection the watcher does not watch until its next alarm. */
    TAILQ_HEAD(, tw_pipe) resting;
    size_t next_to_evict;

    tw_frame next; /* from ZeroMQ, if it has an owner */
    size_t frames_since_zmq;
    bool zmq_is_awake;
    bool is_mid_message; /* ZeroMQ's next frame is a further part */

    tw_span packed, parts; /* a message from a pipe, and those of its parts that are left */
} tw_receiver;

void tw_receiver_init(tw_receiver *r, tw_link_end *end);

/* Takes the connection in any case. */
bool tw_receiver_add(tw_receiver *r, int connection, tw_dial *dial);

/* For the watcher: each acts on an event. */
void tw_receiver_tend_pipe(tw_receiver *r, tw_pipe *pipe);
void tw_receiver_tend_alarm(tw_receiver *r);

/* Never waits, and collects no events. With no `frame` it only says whether there is one. A frame
 * from a pipe gets no owner. */
tw_status tw_receiver_receive(tw_receiver *r, tw_frame *frame, tw_error *error);

/* Whether a frame may be waiting of which only an event tells. */
static inline bool tw_receiver_has_dormant(const tw_receiver *r)
{
    const tw_link_end *end = r->end;
    return end->pipes.count > end->awake_count ||
           (end->zmq && end->pipes.count > 0 && !r->zmq_is_awake);
}

/* Asks all senders for an event with their next frame. A frame may have come just before, so look
 * once more before sleeping, and collect no events in between: a sender answers only once. */
void tw_receiver_will_sleep(const tw_receiver *r);

/* Frees a descriptor by hanging up on an idle sender, which dials again when it has a frame. False
 * if none is idle. */
bool tw_receiver_evict(tw_receiver *r);

/* Hangs up on all senders. The frames that they do not take back can still be received. */
void tw_receiver_hang_up(tw_receiver *r);

/* The frames that wait in its pipes; and their bytes, in those pipes that no sender measures. */
uint64_t tw_receiver_waiting(const tw_receiver *r);
size_t tw_receiver_unread(const tw_receiver *r);

#endif
