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
};

typedef struct file {
    int fd;
    void *data;
    size_t size;
    uint64_t used;
    uint64_t token; /* of its latest slot */
    bool is_lent;   /* when last seen */
    bool has_leases;
} file;

struct tw_pool {
    size_t capacity, held;
    uint64_t token;
    size_t count, next_probe;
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
    pool->held -= f->size;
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

static file *add_file(tw_pool *pool, size_t size)
{
    int first;
    file f = {.data = tw_memory_new("tokenwire-slot", size, &first), .size = size};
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
    pool->held += size;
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
    f->is_lent = true;
    f->used = tw_now();
    f->token = pool->token++;
    return tw_slot_open(slot, (tw_slot_ref){f->token, size}, fd);
}

/* Creating */

/* A file would be overwritten under its readers on a system where a mapping keeps no lock. */
static bool check_locks(tw_pool *pool)
{
    tw_slot_file slot;
    file *f = add_file(pool, LEAST_SIZE);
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
    if (getrandom(&pool->token, sizeof pool->token, 0) < 0 || !check_locks(pool)) {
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

/* The search goes on from where the last one ended, since readers mostly let go in order. */
static file *find_free(tw_pool *pool, size_t least, size_t most)
{
    for (size_t i = 0, probes = 0; i < pool->count && probes < MAX_PROBES; i++) {
        pool->next_probe %= pool->count;
        file *f = &pool->files[pool->next_probe];
        if (f->size >= least && f->size <= most) {
            probes += f->is_lent;
            if (is_free(f))
                return f;
        }
        pool->next_probe++;
    }
    return NULL;
}

static bool make_room(tw_pool *pool, size_t size)
{
    const size_t share = tw_descriptor_limit() / DESCRIPTOR_SHARE;
    const size_t most = share < MAX_FILES ? share : MAX_FILES;
    while (pool->count >= most || pool->held + size > pool->capacity) {
        file *unused = find_free(pool, 0, SIZE_MAX);
        if (!unused)
            return false;
        remove_file(pool, unused);
    }
    return tw_has_room(pool->held, size);
}

void *tw_pool_reserve(tw_pool *pool, size_t size, tw_slot_file *slot)
{
    if (size == 0 || size > pool->capacity)
        return NULL;
    const size_t rounded = size_class(size), length = rounded < pool->capacity ? rounded : size;
    file *f = find_free(pool, size, 2 * length);
    if (!f && make_room(pool, length))
        f = add_file(pool, length);
    return f && lend(pool, f, size, slot) ? f->data : NULL;
}

void *tw_pool_room_of(const tw_pool *pool, tw_slot_ref slot)
{
    for (const file *f = pool->files; f < pool->files + pool->count; f++) {
        if (f->is_lent && f->token == slot.token)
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
    return pool->held;
}
