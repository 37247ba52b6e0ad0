/* The receiving side of a pool. One attachment serves every slot of one sender, from any thread. */
#ifndef TW_SHM_ATTACHMENT_H
#define TW_SHM_ATTACHMENT_H

#include "wire/buffer.h"

typedef struct tw_attachment tw_attachment;

/* Maps the pool that `ref` names. The sender must be running, as the same user and in the same
 * pid namespace. Whatever `ref` says, only a pool with its token is ever opened. */
tw_attachment *tw_attach(const tw_slot_ref *ref, tw_error *error);

/* Unmaps the pool. The sender takes back the slots that were not released. */
void tw_detach(tw_attachment *attachment);

/* False once the sender has destroyed the pool or died. */
bool tw_sender_is_alive(const tw_attachment *attachment);

/* Takes ownership of a slot and returns its `ref->size` writable bytes. Each reference can be
 * claimed once, by anyone. */
void *tw_slot_claim(tw_attachment *attachment, const tw_slot_ref *ref, tw_error *error);

/* The bytes of a slot that stays on offer. They last until its reference reaches a receiver. */
const void *tw_slot_peek(tw_attachment *attachment, const tw_slot_ref *ref, tw_error *error);

/* Gives a claimed slot back to the sender. Its bytes must not be touched again. */
void tw_slot_release(tw_attachment *attachment, const tw_slot_ref *ref);

#endif
