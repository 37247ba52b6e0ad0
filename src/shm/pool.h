/* The sending side of shared memory for large buffers.
 *
 * The sender reserves a slot, copies into it once, and sends a tw_slot_ref in place of the bytes.
 * One receiver claims it (shm/attachment.h) and owns the memory until it lets go or dies. Then
 * the slot is reused, with its pages still warm.
 *
 * A pool belongs to the process that made it, and to one thread at a time. */
#ifndef TW_SHM_POOL_H
#define TW_SHM_POOL_H

#include "wire/buffer.h"

typedef struct tw_pool tw_pool;

/* A pool for up to `capacity` bytes at once. It takes memory only as slots need it. */
tw_pool *tw_pool_create(size_t capacity, tw_error *error);

/* Slots that are claimed stay valid. Those still on their way can be claimed only by receivers
 * that are already attached. */
void tw_pool_destroy(tw_pool *pool);

/* Returns `size` page-aligned bytes to fill before `ref` is sent, or NULL if the pool or the
 * machine has no room, in which case the bytes should go in the frame. A reference that will not
 * be delivered must be claimed and released, or its slot stays taken. */
void *tw_pool_reserve(tw_pool *pool, size_t size, tw_slot_ref *ref);

#endif
