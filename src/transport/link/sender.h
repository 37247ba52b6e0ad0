/* The sending half of a link. It uses a pipe while it has one peer, and ZeroMQ otherwise. */
#ifndef TW_TRANSPORT_LINK_SENDER_H
#define TW_TRANSPORT_LINK_SENDER_H

#include <pthread.h>

#include "base/counters.h"
#include "transport/link/end.h"
#include "transport/link/pipe.h"

/* With its end and its lock set and the rest zeroed, it is ready. */
typedef struct tw_sender {
    tw_link_end *end;
    tw_counters *counters; /* or NULL */
    tw_pipe *pipe;
    uint64_t secret;   /* that the receiver has to echo; 0 until it has been sent */
    uint64_t limit;    /* on the pipe's unread frames, or 0 */
    tw_pipe *returned; /* by a receiver that left frames in it */
    bool reports_losses, is_mid_message;

    pthread_mutex_t lock;    /* held to change or to use `measured` */
    const tw_pipe *measured; /* the pipe while it is open, for another thread to look at */
} tw_sender;

/* Makes a connection the pipe of a direct link. It takes the connection in any case. */
bool tw_sender_connect(tw_sender *s, int connection, uint64_t limit);

/* Acts on the events that have been collected. */
void tw_sender_tend(tw_sender *s);

/* Whether it has a pipe that is open, or that its next frame will open. */
bool tw_sender_has_pipe(const tw_sender *s);

/* Neither waits. After false or TW_ERR_TIMEOUT, there is an event when it is worth another try. */
bool tw_sender_has_room(tw_sender *s);
tw_status tw_sender_send(tw_sender *s, const tw_frame *frame, tw_error *error);

/* The transport's `check`. From its first call on, the frames that a receiver leaves in a pipe are
 * reported, and not sent again. */
tw_backlog tw_sender_check(tw_sender *s, bool gives_up, tw_undelivered_fn *lost, void *user);

/* Gives ZeroMQ the frames that a receiver has left in a pipe. False if it does not take them. */
bool tw_sender_flush(tw_sender *s);

/* The bytes that its receiver has not read from the pipe, and that receiver. Any thread may ask. */
size_t tw_sender_unread(tw_sender *s, pid_t *receiver);

void tw_sender_reset(tw_sender *s);

#endif
