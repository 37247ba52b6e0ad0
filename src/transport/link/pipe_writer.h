/* The sender's side of a pipe. Nothing here waits. */
#ifndef TW_TRANSPORT_LINK_PIPE_WRITER_H
#define TW_TRANSPORT_LINK_PIPE_WRITER_H

#include "transport/link/pipe.h"

/* Makes the ring and the bell, and hands them over. It sets errno if it fails. */
bool tw_pipe_greet(tw_pipe *pipe);

/* Takes in the receiver's calls, or its hang-up. */
void tw_pipe_listen(tw_pipe *pipe);

/* The receiver will claim no frame that is written from now on. */
static inline bool tw_pipe_is_deserted(const tw_pipe *pipe)
{
    return pipe->is_deserted || (pipe->ring.state && pipe->ring.state->flags & TW_PIPE_CLOSED);
}

/* Slots that cannot be handed over go in the frame, and `*pooled` gets the bytes of the others.
 * False if there is no memory or descriptor for the frame just now. The receiver is not woken. */
bool tw_pipe_write(tw_pipe *pipe, const tw_frame *frame, uint64_t *pooled);
void tw_pipe_wake_reader(const tw_pipe *pipe);

/* The frames that the receiver has yet to claim. It lets go of the slots of the others. */
uint64_t tw_pipe_unclaimed(tw_pipe *pipe);

/* Whether more than `most` frames are unclaimed. If so, the receiver calls once no more are. */
bool tw_pipe_await_claims(tw_pipe *pipe, uint64_t most);

/* Whether the receiver asks for a frame. If not, it calls once it does. */
bool tw_pipe_await_request(const tw_pipe *pipe);

/* Revokes the unclaimed frames, and puts them at the front of `queue`. False if out of memory, and
 * then nothing has changed. */
bool tw_pipe_take_back(tw_pipe *pipe, tw_frame_queue *queue);

/* Whether it has slots or large segments, which a call of the second may free later. */
bool tw_pipe_needs_trim(const tw_pipe *pipe);
void tw_pipe_trim(tw_pipe *pipe);

#endif
