/* Frames with pooled buffers, as they pass through a router.
 *
 * A reference to a slot is good for one receiver on this host, and normally passes untouched. For
 * any other receiver the bytes must go into the frame, and if there is none the slot is let go. */
#ifndef TW_ROUTE_POOLED_H
#define TW_ROUTE_POOLED_H

#include "pool/attachment.h"

/* The pools of the senders met so far. A zeroed set is empty and ready. */
typedef struct tw_senders {
    struct tw_sender *first;
} tw_senders;

bool tw_frame_has_slots(tw_span frame);

/* Writes the frame, with bytes in place of its references, into an empty writer. That uses up the
 * references. */
bool tw_inline_slots(tw_senders *senders, tw_span frame, tw_writer *w);

/* Gives back the slots of a frame that nobody will read. Some may have been used up already. */
void tw_release_slots(tw_senders *senders, tw_span frame);

void tw_senders_reset(tw_senders *senders);

#endif
