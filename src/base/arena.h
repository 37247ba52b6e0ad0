/* Memory that is freed all at once. */
#ifndef TW_BASE_ARENA_H
#define TW_BASE_ARENA_H

#include "base/base.h"

/* A zeroed arena is empty and ready. */
typedef struct tw_arena {
    struct tw_arena_block *blocks;
    uint8_t *pos;
    size_t left;
} tw_arena;

/* Returns `count` zeroed items, aligned for any type and valid until the reset, or NULL. */
void *tw_arena_alloc(tw_arena *arena, size_t count, size_t item_size);

/* Returns a copy of `bytes` with a terminator after it, or NULL. */
char *tw_arena_copy(tw_arena *arena, tw_span bytes);

/* Frees everything and leaves the arena empty. */
void tw_arena_reset(tw_arena *arena);

#endif
