/* The sender's files for slots. It keeps them for their pages: to fill warm pages costs a fraction
 * of allocating new ones.
 *
 * A slot is a read-only opening of such a file. It lasts until every copy of that descriptor is
 * closed and every mapping of it is gone: in a socket's queue, in a reader, in a reader's forked
 * child. Then the file is free. The pool learns that from a lease, or on a system that has no
 * leases, such as gVisor, from a lock on the slot.
 *
 * A receiver may keep a slot for as long as it likes, so the pool has a capacity, and small slots
 * may take only half of it. What does not fit can still be spilled: see tw_is_spilled.
 *
 * A pool belongs to one thread at a time. */
#ifndef TW_SHM_POOL_H
#define TW_SHM_POOL_H

#include "shm/slot.h"

typedef struct tw_pool tw_pool;

/* A pool for up to `capacity` bytes at once. It takes memory only as slots need it. NULL on an
 * error, such as a system that does not keep locks as described. */
tw_pool *tw_pool_create(size_t capacity, tw_error *error);

/* Lets go of all its files. Its slots stay valid, as they do when it is destroyed. */
void tw_pool_clear(tw_pool *pool);

/* NULL is fine. */
void tw_pool_destroy(tw_pool *pool);

/* Opens a slot and returns where to write its bytes, which any thread may do while the slot is
 * open. NULL if the pool, the process or its cgroup has no room. */
void *tw_pool_reserve(tw_pool *pool, size_t size, tw_slot_file *slot);

/* The same for a spilled slot, which the capacity does not limit. */
void *tw_pool_spill(tw_pool *pool, size_t size, tw_slot_file *slot);

/* What one of those returned for a slot that is still open. NULL if it is not this pool's. */
void *tw_pool_room_of(const tw_pool *pool, tw_slot_ref slot);

/* Gives back to the system one free file that was last used before this time of tw_now. False if
 * there was none. */
bool tw_pool_trim(tw_pool *pool, uint64_t before);

/* The bytes of the files that count against its capacity. */
size_t tw_pool_held(const tw_pool *pool);

bool tw_pool_is_empty(const tw_pool *pool);

#endif
