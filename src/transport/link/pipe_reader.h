/* The receiver's side of a pipe. Nothing here waits. */
#ifndef TW_TRANSPORT_LINK_PIPE_READER_H
#define TW_TRANSPORT_LINK_PIPE_READER_H

#include "transport/link/pipe.h"

/* Tells the sender that this end is there, with the `limit` of its queue, and wakes it. */
void tw_pipe_call(const tw_pipe *pipe);

typedef enum tw_intake {
    TW_INTAKE_DONE,  /* no note is left */
    TW_INTAKE_LATER, /* some are, for which the process has no room just now */
    TW_INTAKE_OVER,  /* the sender has hung up, or has sent what is no note */
} tw_intake;

/* Takes in the notes that have come, so that their descriptors are not on their way for long. */
tw_intake tw_pipe_take_notes(tw_pipe *pipe);

/* Takes the next frame of a greeted pipe, or with no `frame` only says whether there is one. It
 * passes over what the sender has revoked. The frame gets no owner.
 *
 *   TW_ERR_TIMEOUT    the pipe is empty.
 *   TW_ERR_LIMIT      the process has no descriptor or mapping for the frame just now.
 *   TW_ERR_MEMORY     it has no memory for it. After either, the frame stays.
 *   TW_ERR_MALFORMED  the sender has damaged the pipe. */
tw_status tw_pipe_read(tw_pipe *pipe, tw_frame *frame);
void tw_pipe_release(tw_frame *frame);

/* A read with no frame, for the watcher. */
tw_status tw_pipe_look(tw_pipe *pipe);

/* Asks for the next frame, and for the bell with it. One may have come just before, so read once
 * more before sleeping, and collect no events in between: the sender rings only once. */
void tw_pipe_ask(tw_pipe *pipe);

/* Has the sender take back what is unclaimed, and go another way. Until it has, and for good if it
 * is gone, the frames can still be read. */
void tw_pipe_hang_up(tw_pipe *pipe);

#endif
