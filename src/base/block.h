/* Memory for a large frame, which is used again. To fill pages that a process already has costs a
 * fraction of getting new ones from the kernel.
 *
 * A block lasts until its last holder releases it, and is then kept as a spare. Any thread may call
 * these functions, and none takes a lock, so a forked child can go on with them. */
#ifndef TW_BASE_BLOCK_H
#define TW_BASE_BLOCK_H

#include "base/base.h"

typedef struct tw_block tw_block;

/* One of at least `size` bytes, whose only holder is the caller. NULL if out of memory. */
tw_block *tw_block_new(size_t size);

/* They are aligned for any type. */
uint8_t *tw_block_bytes(tw_block *block);

/* Adds a holder, and returns `block`. */
tw_block *tw_block_hold(tw_block *block);

/* NULL is fine. */
void tw_block_release(tw_block *block);

/* Frees the spares that were released before this time of tw_now. Returns whether any block is
 * left, held or spare. */
bool tw_blocks_trim(uint64_t before);

#endif
