#include "shm/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/segment.h"

enum {
    PAGE = 4096,
};

typedef struct extent {
    size_t start, end;
    uint32_t slot;
} extent;

/* Receivers can write to the segment, so where the slots lie is kept here. */
struct tw_pool {
    int fd;
    uint64_t token;
    tw_segment *segment;
    size_t size;
    size_t committed; /* pages exist up to here */
    size_t count;
    extent taken[TW_SEGMENT_SLOTS]; /* by address */
    bool is_taken[TW_SEGMENT_SLOTS];
};

static size_t whole_pages(size_t size)
{
    return (size + PAGE - 1) & ~(size_t)(PAGE - 1);
}

static bool commit(tw_pool *pool, size_t end)
{
    if (end <= pool->committed)
        return true;
    if (fallocate(pool->fd, 0, (off_t)pool->committed, (off_t)(end - pool->committed)) != 0)
        return false;
    pool->committed = end;
    return true;
}

static bool open_segment(tw_pool *pool)
{
    if (getrandom(&pool->token, sizeof pool->token, 0) < 0)
        return false;
    tw_segment_name name = tw_segment_name_of(pool->token);
    pool->fd = memfd_create(name.text, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (pool->fd < 0 || fchmod(pool->fd, S_IRUSR | S_IWUSR) != 0 ||
        ftruncate(pool->fd, (off_t)pool->size) != 0 ||
        fcntl(pool->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
        !tw_segment_hold(pool->fd, TW_HOLDER_SENDER) || !commit(pool, TW_SEGMENT_DATA))
        return false;

    void *memory = mmap(NULL, pool->size, PROT_READ | PROT_WRITE, MAP_SHARED, pool->fd, 0);
    if (memory == MAP_FAILED)
        return false;
    pool->segment = memory;
    pool->segment->version = TW_SEGMENT_VERSION;
    return true;
}

tw_pool *tw_pool_create(size_t capacity, tw_error *error)
{
    if (capacity > SIZE_MAX / 4) {
        tw_error_set(error, TW_ERR_LIMIT, 0, "a pool cannot hold %zu bytes", capacity);
        return NULL;
    }
    tw_pool *pool = calloc(1, sizeof *pool);
    if (!pool) {
        tw_error_set(error, TW_ERR_MEMORY, 0, "no memory for a pool");
        return NULL;
    }
    pool->fd = -1;
    pool->size = TW_SEGMENT_DATA + whole_pages(capacity);
    if (!open_segment(pool)) {
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot create shared memory: %s", strerror(errno));
        tw_pool_destroy(pool);
        return NULL;
    }
    return pool;
}

void tw_pool_destroy(tw_pool *pool)
{
    if (!pool)
        return;
    if (pool->segment)
        munmap(pool->segment, pool->size);
    if (pool->fd >= 0)
        close(pool->fd);
    free(pool);
}

/* Takes a slot back from a receiver that died with it. */
static void reclaim(tw_pool *pool, tw_segment_slot *slot)
{
    uint64_t state = atomic_load(&slot->state);
    uint32_t holder = (uint32_t)state;
    if (holder >= TW_HOLDER_FIRST_RECEIVER && !tw_segment_is_alive(pool->fd, holder))
        atomic_compare_exchange_strong(&slot->state, &state, state - holder);
}

/* Forgets the slots that nobody holds. Looking for the dead costs a system call for each. */
static void sweep(tw_pool *pool, bool find_the_dead)
{
    size_t kept = 0;
    for (size_t i = 0; i < pool->count; i++) {
        extent taken = pool->taken[i];
        tw_segment_slot *slot = &pool->segment->slots[taken.slot];
        if (find_the_dead)
            reclaim(pool, slot);
        if ((uint32_t)atomic_load(&slot->state) == TW_HOLDER_NOBODY)
            pool->is_taken[taken.slot] = false;
        else
            pool->taken[kept++] = taken;
    }
    pool->count = kept;
}

/* The lowest gap of `size` bytes, so that warm pages are used first. Returns its place in
 * `taken`, and true if it ends by `limit`. */
static bool find_gap(const tw_pool *pool, size_t size, size_t limit, size_t *place, size_t *start)
{
    *start = TW_SEGMENT_DATA;
    for (*place = 0; *place < pool->count; ++*place) {
        if (pool->taken[*place].start - *start >= size)
            break;
        *start = pool->taken[*place].end;
    }
    return pool->count < TW_SEGMENT_SLOTS && size <= limit - *start;
}

void *tw_pool_reserve(tw_pool *pool, size_t size, tw_slot_ref *ref)
{
    if (size == 0 || size > pool->size)
        return NULL;
    size_t length = whole_pages(size), place, start;
    sweep(pool, false);
    if (!find_gap(pool, length, pool->committed, &place, &start)) {
        sweep(pool, true);
        if (!find_gap(pool, length, pool->size, &place, &start) || !commit(pool, start + length))
            return NULL;
    }

    uint32_t index = 0;
    while (pool->is_taken[index])
        index++;
    pool->is_taken[index] = true;
    memmove(&pool->taken[place + 1], &pool->taken[place], (pool->count++ - place) * sizeof(extent));
    pool->taken[place] = (extent){start, start + length, index};

    tw_segment_slot *slot = &pool->segment->slots[index];
    uint32_t generation = (uint32_t)(atomic_load(&slot->state) >> 32) + 1;
    atomic_store(&slot->offset, start);
    atomic_store(&slot->size, size);
    atomic_store(&slot->state, tw_slot_state(generation, TW_HOLDER_SENDER));
    *ref =
        (tw_slot_ref){(uint32_t)getpid(), (uint32_t)pool->fd, pool->token, index, generation, size};
    return (uint8_t *)pool->segment + start;
}
