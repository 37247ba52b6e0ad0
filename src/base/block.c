#include "base/block.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/huge_pages.h"

enum {
    MOST_SPARES = 8,
    SMALLEST_SPARE = 64 * 1024, /* malloc has warm memory for anything smaller */
};

struct tw_block {
    atomic_size_t holders;
    size_t capacity;
    uint64_t released_at;
    _Alignas(max_align_t) uint8_t bytes[];
};

/* Whoever wants to look at a spare takes it out first. */
static _Atomic(tw_block *) spares[MOST_SPARES];
static atomic_size_t block_count;

static void destroy(tw_block *block)
{
    free(block);
    block_count--;
}

static void keep_as_spare(tw_block *block)
{
    for (size_t i = 0; i < MOST_SPARES; i++) {
        tw_block *none = NULL;
        if (atomic_compare_exchange_strong(&spares[i], &none, block))
            return;
    }
    destroy(block);
}

/* One that is not much too large, or NULL. */
static tw_block *take_spare(size_t size)
{
    for (size_t i = 0; i < MOST_SPARES; i++) {
        tw_block *spare = atomic_exchange(&spares[i], NULL);
        if (spare && spare->capacity >= size && spare->capacity / 2 <= size)
            return spare;
        if (spare)
            keep_as_spare(spare);
    }
    return NULL;
}

static void free_spares(size_t smaller_than, uint64_t released_before)
{
    for (size_t i = 0; i < MOST_SPARES; i++) {
        tw_block *spare = atomic_exchange(&spares[i], NULL);
        if (spare && (spare->capacity < smaller_than || spare->released_at < released_before))
            destroy(spare);
        else if (spare)
            keep_as_spare(spare);
    }
}

/* It has a sixteenth to spare for a later frame, which costs nothing until it is written to. */
static tw_block *allocate(size_t size)
{
    if (size >= SMALLEST_SPARE)
        free_spares(size, 0); /* or frames that keep growing would leave a block of each size */
    const size_t capacity = size + size / 16;
    tw_block *block = size < SIZE_MAX / 2 ? malloc(sizeof *block + capacity) : NULL;
    if (!block)
        return NULL;
    tw_will_fill(block, sizeof *block + capacity);
    block->capacity = capacity;
    block_count++;
    return block;
}

tw_block *tw_block_new(size_t size)
{
    tw_block *block = size >= SMALLEST_SPARE ? take_spare(size) : NULL;
    if (!block)
        block = allocate(size);
    if (block)
        atomic_init(&block->holders, 1);
    return block;
}

uint8_t *tw_block_bytes(tw_block *block)
{
    return block->bytes;
}

tw_block *tw_block_hold(tw_block *block)
{
    block->holders++;
    return block;
}

void tw_block_release(tw_block *block)
{
    if (!block || --block->holders > 0)
        return;
    block->released_at = tw_now();
    if (block->capacity >= SMALLEST_SPARE)
        keep_as_spare(block);
    else
        destroy(block);
}

bool tw_blocks_trim(uint64_t before)
{
    free_spares(0, before);
    return block_count > 0;
}
