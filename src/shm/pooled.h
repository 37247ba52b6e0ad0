/* A Python sender on the same host leaves large buffers in its shared memory.
 *
 * A reference to a slot is good for one receiver on this host. For any other the bytes must go into
 * the frame, and if there is none the slot must be let go. */
#ifndef TW_SHM_POOLED_H
#define TW_SHM_POOLED_H

#include "shm/senders.h"

/* Whether the header of a native frame says that it has such buffers. */
static inline bool tw_has_pooled(tw_span bytes)
{
    return tw_frame_flags(bytes) & TW_FLAG_POOLED;
}

/* Copies the frame with the bytes of each slot in its place, and gives the slots back. The writer's
 * error is the result. */
void tw_inline_pooled(tw_span frame, tw_writer *w);

/* The same, but the slots stay on offer, so the frame can still be delivered. */
void tw_copy_pooled(tw_span frame, tw_writer *w);

/* tw_inline_pooled for a receiver of many frames. It finishes the writer. */
bool tw_inline_slots(tw_senders *senders, tw_span frame, tw_writer *w);

/* Gives back the slots of a frame that nobody will read. Some may have been used up already. */
void tw_release_slots(tw_senders *senders, tw_span frame);

/* The same for some of the values of a frame. */
void tw_release_slots_in(tw_senders *senders, tw_span values);

#endif
