/* The pools of the senders that a receiver has met, kept open for their next frames. */
#ifndef TW_SHM_SENDERS_H
#define TW_SHM_SENDERS_H

#include "shm/attachment.h"

/* A zeroed set is empty and ready. */
typedef struct tw_senders {
    struct tw_sender *first;
} tw_senders;

/* The attachment to the pool that `ref` names, valid until the next call; or NULL. It lets go of
 * the other pools whose senders have gone, so no slot of theirs may still be claimed. */
tw_attachment *tw_senders_find(tw_senders *senders, const tw_slot_ref *ref, tw_error *error);

void tw_senders_reset(tw_senders *senders);

#endif
