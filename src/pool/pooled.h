/* A Python sender on the same host leaves large buffers in its shared memory. */
#ifndef TW_POOL_POOLED_H
#define TW_POOL_POOLED_H

#include "wire/native.h"

/* Whether the header of a native frame says that it has such buffers. */
bool tw_has_pooled(tw_span frame);

/* Copies the frame with the bytes of each slot in its place, and gives the slots back. The writer's
 * error is the result. */
void tw_inline_pooled(tw_span frame, tw_writer *w);

/* The same, but the slots stay on offer, so the frame can still be delivered. */
void tw_copy_pooled(tw_span frame, tw_writer *w);

#endif
