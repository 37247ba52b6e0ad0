#include "base/arena.h"

#include <stdalign.h>
#include <stdlib.h>

enum {
    FIRST_BLOCK = 4096,
    LARGEST_BLOCK = 1 << 20,
};

struct tw_arena_block {
    struct tw_arena_block *next;
    size_t size;
    max_align_t data[];
};

static bool add_block(tw_arena *arena, size_t needed)
{
    size_t size = arena->blocks ? 2 * arena->blocks->size : FIRST_BLOCK;
    if (size > LARGEST_BLOCK)
        size = LARGEST_BLOCK;
    if (size < needed)
        size = needed;

    struct tw_arena_block *block = calloc(1, sizeof *block + size);
    if (!block)
        return false;
    block->next = arena->blocks;
    block->size = size;
    *arena = (tw_arena){.blocks = block, .pos = (uint8_t *)block->data, .left = size};
    return true;
}

void *tw_arena_alloc(tw_arena *arena, size_t count, size_t item_size)
{
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > SIZE_MAX / 4)
        return NULL;
    size = (size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if ((!arena->blocks || size > arena->left) && !add_block(arena, size))
        return NULL;

    void *memory = arena->pos;
    arena->pos += size;
    arena->left -= size;
    return memory;
}

char *tw_arena_copy(tw_arena *arena, tw_span bytes)
{
    char *copy = tw_arena_alloc(arena, bytes.size + 1, 1);
    if (copy && bytes.size)
        memcpy(copy, bytes.data, bytes.size);
    return copy;
}

void tw_arena_reset(tw_arena *arena)
{
    while (arena->blocks) {
        struct tw_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    *arena = (tw_arena){0};
}
