#include "shm/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "shm/headroom.h"
#include "shm/memory.h"

enum {
    MAX_FILES = 1024,
    DESCRIPTOR_SHARE = 8, /* it takes one in this many of the process's descriptors */
    MAX_PROBES = 32,      /* locks that one search looks at */
    LEAST_SIZE = 64 * 1024,
    SLOW_TO_CLEAR = 1 << 20,
    SMALL_SHARE = 256, /* a file is small if more than this many would fit in the pool */
};

typedef enum file_kind {
    SMALL,
    LARGE,
    SPILLED,
    KINDS,
} file_kind;

/* Sets of kinds. */
enum {
    KEEPABLE = 1 << SMALL | 1 << LARGE,
    ANY_KIND = KEEPABLE | 1 << SPILLED,
};

typedef struct file {
    int fd;
    void *data;
    size_t size;
    file_kind kind;
    uint64_t used;
    tw_slot_ref latest;
    bool is_lent; /* when last seen */
    bool has_leases;
} file;

struct tw_pool {
    size_t capacity;
    uint64_t serial;
    size_t count, next_probe;
    size_t counts[KINDS], bytes[KINDS];
    file files[MAX_FILES];
};

/* Files */

static bool is_unlocked(const file *f)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(f->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

/* The kernel grants a write lease only to the one opening of a file. A reader can drop its lock and
 * keep its descriptor, but it cannot hide from this. To open a file while it is leased signals the
 * holder, so the signal is made one that is ignored by default. Giving the lease up resets that. */
static bool is_only_opening(const file *f)
{
    return fcntl(f->fd, F_SETSIG, SIGURG) == 0 && fcntl(f->fd, F_SETLEASE, F_WRLCK) == 0 &&
           fcntl(f->fd, F_SETLEASE, F_UNLCK) == 0;
}

static bool is_free(file *f)
{
    if (f->is_lent && (f->has_leases ? is_only_opening(f) : is_unlocked(f)))
        f->is_lent = false;
    return !f->is_lent;
}

static void remove_file(tw_pool *pool, file *f)
{
    (void)munmap(f->data, f->size);
    tw_close(&f->fd);
    pool->counts[f->kind]--;
    pool->bytes[f->kind] -= f->size;
    *f = pool->files[--pool->count];
}

/* A lock or a lease belongs to an opening of the file, and this is the only way to open a memfd
 * again. */
static int open_again(int fd)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static file *add_file(tw_pool *pool, size_t size, file_kind kind)
{
    int first;
    file f = {.data = tw_memory_new("tokenwire-slot", size, &first), .size = size, .kind = kind};
    if (!f.data)
        return NULL;
    /* So that a reader cannot open it again for writing, nor one of another user at all. */
    f.fd = fchmod(first, S_IRUSR) == 0 ? open_again(first) : -1;
    tw_close(&first);
    if (f.fd < 0) {
        (void)munmap(f.data, size);
        return NULL;
    }
    f.has_leases = is_only_opening(&f);
    pool->counts[kind]++;
    pool->bytes[kind] += size;
    pool->files[pool->count] = f;
    return &pool->files[pool->count++];
}

static bool lend(tw_pool *pool, file *f, size_t size, tw_slot_file *slot)
{
    int fd = open_again(f->fd);
    if (fd < 0 ||
        (!f->has_leases && fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) != 0)) {
        tw_close(&fd);
        return false;
    }
    /* A receiver can read all of the file, and the last slot may have been another's. */
    if (f->latest.size > size)
        memset((uint8_t *)f->data + size, 0, f->latest.size - size);
    f->is_lent = true;
    f->used = tw_now();
    f->latest = (tw_slot_ref){pool->serial++ << 1 | (f->kind == SPILLED), size};
    return tw_slot_open(slot, f->latest, fd);
}

/* Creating */

/* A file would be overwritten under its readers on a system where a mapping keeps no lock. */
static bool check_locks(tw_pool *pool)
{
    tw_slot_file slot;
    file *f = add_file(pool, LEAST_SIZE, SMALL);
    if (!f || !lend(pool, f, LEAST_SIZE, &slot))
        return false;
    tw_close(&slot.fd);
    const bool is_kept = !is_free(f);
    tw_slot_close(&slot);
    remove_file(pool, f);
    errno = ENOLCK;
    return is_kept;
}

tw_pool *tw_pool_create(size_t capacity, tw_error *error)
{
    tw_pool *pool = calloc(1, sizeof *pool);
    if (!pool) {
        tw_error_set(error, TW_ERR_MEMORY, 0, "no memory for a pool");
        return NULL;
    }
    pool->capacity = capacity;
    if (getrandom(&pool->serial, sizeof pool->serial, 0) < 0 || !check_locks(pool)) {
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot share memory: %s", strerror(errno));
        tw_pool_destroy(pool);
        return NULL;
    }
    return pool;
}

void tw_pool_clear(tw_pool *pool)
{
    while (pool->count > 0)
        remove_file(pool, &pool->files[0]);
}

void tw_pool_destroy(tw_pool *pool)
{
    if (pool)
        tw_pool_clear(pool);
    free(pool);
}

/* Reserving */

/* Rounds up by at most an eighth, so that buffers of nearly one size can take turns in a file. */
static size_t size_class(size_t size)
{
    size_t step = LEAST_SIZE;
    while (step <= size / 16)
        step *= 2;
    return (size + step - 1) / step * step;
}

typedef struct wanted {
    unsigned kinds;
    size_t least, most; /* bytes of the file */
    size_t most_used;   /* of its last slot */
} wanted;

/* The search goes on from where the last one ended, since readers mostly let go in order. */
static file *find_free(tw_pool *pool, wanted w)
{
    for (size_t i = 0, probes = 0; i < pool->count && probes < MAX_PROBES; i++) {
        pool->next_probe %= pool->count;
        file *f = &pool->files[pool->next_probe];
        if (w.kinds & 1U << f->kind && f->size >= w.least && f->size <= w.most &&
            f->latest.size <= w.most_used) {
            probes += f->is_lent;
            if (is_free(f))
                return f;
        }
        pool->next_probe++;
    }
    return NULL;
}

/* The kinds of file of which one must go before there is room for another, or none. A receiver that
 * keeps thousands of small arrays thus leaves room for large ones. */
static unsigned in_the_way(const tw_pool *pool, size_t size, file_kind kind, size_t most_files)
{
    if (kind == SMALL && (pool->counts[SMALL] >= (most_files + 1) / 2 ||
                          pool->bytes[SMALL] + size > pool->capacity / 2))
        return 1 << SMALL;
    if (kind != SPILLED && tw_pool_held(pool) + size > pool->capacity)
        return KEEPABLE;
    return pool->count >= most_files ? ANY_KIND : 0;
}

static bool remove_free(tw_pool *pool, unsigned kinds)
{
    file *unused = find_free(pool, (wanted){kinds, 0, SIZE_MAX, SIZE_MAX});
    if (unused)
        remove_file(pool, unused);
    return unused != NULL;
}

static bool make_room(tw_pool *pool, size_t size, file_kind kind)
{
    const size_t share = tw_descriptor_limit() / DESCRIPTOR_SHARE;
    const size_t most_files = share < MAX_FILES ? share : MAX_FILES;
    if (kind == SPILLED) /* nothing else bounds those that have the wrong size */
        (void)remove_free(pool, 1 << SPILLED);
    for (unsigned kinds; (kinds = in_the_way(pool, size, kind, most_files));) {
        if (!remove_free(pool, kinds))
            return false;
    }
    return tw_has_room(tw_pool_held(pool) + pool->bytes[SPILLED], size);
}

static void *open_slot(tw_pool *pool, size_t size, size_t length, file_kind kind,
                       tw_slot_file *slot)
{
    const unsigned kinds = kind == SPILLED ? 1 << SPILLED : KEEPABLE;
    /* A file that has last held more must be cleared of that, so it is the second choice. */
    file *f = size >= SLOW_TO_CLEAR ? find_free(pool, (wanted){kinds, size, length, size}) : NULL;
    if (!f)
        f = find_free(pool, (wanted){kinds, size, 2 * length, SIZE_MAX});
    if (!f && make_room(pool, length, kind))
        f = add_file(pool, length, kind);
    return f && lend(pool, f, size, slot) ? f->data : NULL;
}

void *tw_pool_reserve(tw_pool *pool, size_t size, tw_slot_file *slot)
{
    if (size == 0 || size > pool->capacity)
        return NULL;
    const size_t rounded = size_class(size), length = rounded < pool->capacity ? rounded : size;
    return open_slot(pool, size, length, length < pool->capacity / SMALL_SHARE ? SMALL : LARGE,
                     slot);
}

void *tw_pool_spill(tw_pool *pool, size_t size, tw_slot_file *slot)
{
    return size > 0 && size < SIZE_MAX / 4 ? open_slot(pool, size, size_class(size), SPILLED, slot)
                                           : NULL;
}

void *tw_pool_room_of(const tw_pool *pool, tw_slot_ref slot)
{
    for (const file *f = pool->files; f < pool->files + pool->count; f++) {
        if (f->is_lent && f->latest.token == slot.token)
            return f->data;
    }
    return NULL;
}

bool tw_pool_trim(tw_pool *pool, uint64_t before)
{
    for (file *f = pool->files; f < pool->files + pool->count; f++) {
        if (f->used < before && is_free(f)) {
            remove_file(pool, f);
            return true;
        }
    }
    return false;
}

size_t tw_pool_held(const tw_pool *pool)
{
    return pool->bytes[SMALL] + pool->bytes[LARGE];
}

bool tw_pool_is_empty(const tw_pool *pool)
{
    return pool->count == 0;
}
