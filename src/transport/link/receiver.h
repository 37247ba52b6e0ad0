/* The receiving half of a link. It takes frames from its pipes and from ZeroMQ by turns, and keeps
 * each sender's in order as that moves between the two. */
#ifndef TW_TRANSPORT_LINK_RECEIVER_H
#define TW_TRANSPORT_LINK_RECEIVER_H

#include <pthread.h>

#include "transport/link/end.h"
#include "transport/link/pipe.h"

typedef struct tw_receiver {
    tw_link_end *end;
    pthread_mutex_t lock; /* held to change the set of rings, which another thread may measure */
    tw_pipe **pipes;
    size_t count, open_count;
    size_t turn;    /* a pipe's index, or their count for ZeroMQ */
    tw_frame next;  /* from ZeroMQ, if it has an owner */
    uint64_t heard; /* when ZeroMQ last had a frame */
    bool is_mid_message;
    int spare;
} tw_receiver;

void tw_receiver_init(tw_receiver *r, tw_link_end *end);
void tw_receiver_reset(tw_receiver *r);

/* Makes a connection the pipe of a direct link. It takes the connection in any case. */
bool tw_receiver_connect(tw_receiver *r, int connection);

/* Acts on the events that have been collected. */
void tw_receiver_tend(tw_receiver *r);

/* Never waits, and collects no events. With no `frame` it only says whether there is one. A frame
 * from a pipe gets no owner. */
tw_status tw_receiver_receive(tw_receiver *r, tw_frame *frame, tw_error *error);

/* Asks the senders for an event with their next frame. A frame may have come just before, so look
 * once more before sleeping, and collect no events in between: a sender answers only once. */
void tw_receiver_will_sleep(const tw_receiver *r);

/* Asks the senders to go back to ZeroMQ. */
void tw_receiver_refuse(const tw_receiver *r);

/* The bytes that wait in those of its pipes that no sender measures. Any thread may ask. */
size_t tw_receiver_unread(tw_receiver *r);

#endif
