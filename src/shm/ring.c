#include "shm/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shm/headroom.h"
#include "shm/memory.h"

enum {
    MAPPED = TW_RING_HEADER_SIZE + TW_RING_SIZE, /* the overflow starts here */
    ENTRY = sizeof(tw_ring_entry),
    ROOM_STEP = 4 << 20,    /* that the overflow grows by between two looks at the headroom */
    FREEING_STEP = 1 << 18, /* a multiple of any page size */
    BLOCK = 512,            /* the unit of st_blocks */
};

_Static_assert(2 * sizeof(tw_ring_state) <= TW_RING_HEADER_SIZE, "the states fit the header");
_Static_assert(ATOMIC_LONG_LOCK_FREE == 2, "a lock would not be shared between processes");

static bool map(tw_ring *r, int fd, tw_ring_side side)
{
    *r = (tw_ring){.fd = fd, .side = side};
    r->states = fd < 0 ? NULL : tw_memory_map(fd, MAPPED, MAP_SHARED | MAP_POPULATE);
    return r->states != NULL;
}

bool tw_ring_create(tw_ring *r)
{
    return map(r, tw_memory_create("tokenwire-ring", MAPPED), TW_WRITER);
}

bool tw_ring_open(tw_ring *r, int fd)
{
    return map(r, fd, TW_READER);
}

void tw_ring_close(tw_ring *r)
{
    if (r->states)
        (void)munmap(r->states, MAPPED);
    r->states = NULL;
    tw_close(&r->fd);
}

/* Bytes */

/* What a frame takes up. An entry is thus never cut by the end of the ring. */
static uint64_t footprint(uint64_t size)
{
    return ENTRY + (size + ENTRY - 1) / ENTRY * ENTRY;
}

/* `size` is at most the ring's. */
TW_INLINE void copy_ring(const tw_ring *r, bool writes, uint64_t position, void *bytes, size_t size)
{
    uint8_t *ring = (uint8_t *)r->states + TW_RING_HEADER_SIZE, *own = bytes;
    for (size_t part; size > 0; size -= part, own += part, position += part) {
        const size_t at = position % TW_RING_SIZE;
        part = size < TW_RING_SIZE - at ? size : TW_RING_SIZE - at;
        memcpy(writes ? ring + at : own, writes ? own : ring + at, part);
    }
}

static bool copy_overflow(const tw_ring *r, bool writes, uint64_t position, void *bytes,
                          size_t size)
{
    for (size_t done = 0; done < size;) {
        uint8_t *own = (uint8_t *)bytes + done;
        const off_t at = (off_t)(MAPPED + position + done);
        const ssize_t part =
            writes ? pwrite(r->fd, own, size - done, at) : pread(r->fd, own, size - done, at);
        if (part == 0 || (part < 0 && errno != EINTR))
            return false;
        done += part > 0 ? (size_t)part : 0;
    }
    return true;
}

static void publish(tw_ring *r, const tw_ring_entry *entry)
{
    tw_ring_state *own = tw_ring_own(r);
    if (entry->has_overflowed)
        own->overflow = r->overflow += footprint(entry->size);
    else
        own->ring = r->ring += footprint(entry->size);
    own->frames = ++r->frames;
}

/* Writing */

/* The reader empties the ring before it turns to the overflow, so the ring is closed until it has
 * emptied that too. */
static bool fits_ring(const tw_ring *r, size_t size)
{
    const uint64_t used = r->ring - tw_ring_peer(r)->ring;
    return tw_ring_peer(r)->overflow == r->overflow && used <= TW_RING_SIZE &&
           footprint(size) <= TW_RING_SIZE - used;
}

bool tw_ring_has_room(tw_ring *r, size_t size)
{
    const uint64_t end = r->overflow + footprint(size);
    if (fits_ring(r, size) || end <= r->mark)
        return true;
    if (!tw_has_room(tw_ring_unread(r), size + ROOM_STEP))
        return false;
    r->mark = end + ROOM_STEP;
    return true;
}

bool tw_ring_write(tw_ring *r, tw_span frame, uint32_t tag)
{
    tw_ring_entry entry = {frame.size, tag, !fits_ring(r, frame.size)};
    if (!entry.has_overflowed) {
        copy_ring(r, true, r->ring, &entry, ENTRY);
        copy_ring(r, true, r->ring + ENTRY, (void *)frame.data, frame.size);
    } else if (!copy_overflow(r, true, r->overflow, &entry, ENTRY) ||
               !copy_overflow(r, true, r->overflow + ENTRY, (void *)frame.data, frame.size)) {
        return false;
    }
    publish(r, &entry);
    return true;
}

/* Reading */

/* So that a peer cannot have us allocate what has cost it nothing. */
static bool has_bytes(const tw_ring *r, uint64_t size)
{
    struct stat file;
    return size <= TW_RING_SIZE ||
           (fstat(r->fd, &file) == 0 && size / BLOCK <= (uint64_t)file.st_blocks);
}

bool tw_ring_peek(const tw_ring *r, tw_ring_entry *entry)
{
    /* In this order: whatever went into the ring before the overflow began is then seen. */
    const uint64_t in_overflow = tw_ring_peer(r)->overflow - r->overflow;
    const uint64_t in_ring = tw_ring_peer(r)->ring - r->ring;
    if (in_ring > 0)
        copy_ring(r, false, r->ring, entry, ENTRY);
    else if (!copy_overflow(r, false, r->overflow, entry, ENTRY))
        return false;
    entry->has_overflowed = in_ring == 0;
    return in_ring <= TW_RING_SIZE && has_bytes(r, entry->size) &&
           footprint(entry->size) <= (in_ring > 0 ? in_ring : in_overflow);
}

bool tw_ring_copy(const tw_ring *r, const tw_ring_entry *entry, void *bytes)
{
    if (entry->has_overflowed)
        return copy_overflow(r, false, r->overflow + ENTRY, bytes, entry->size);
    copy_ring(r, false, r->ring + ENTRY, bytes, entry->size);
    return true;
}

void tw_ring_skip(tw_ring *r, const tw_ring_entry *entry)
{
    publish(r, entry);
    const uint64_t passed = (MAPPED + r->overflow) / FREEING_STEP * FREEING_STEP;
    if (passed > MAPPED + r->mark) {
        (void)fallocate(r->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                        (off_t)(MAPPED + r->mark), (off_t)(passed - MAPPED - r->mark));
        r->mark = passed - MAPPED;
    }
}

size_t tw_ring_unread(const tw_ring *r)
{
    const tw_ring_state *writer = &r->states[TW_WRITER], *reader = &r->states[TW_READER];
    const uint64_t read = reader->ring + reader->overflow;
    return writer->ring + writer->overflow - read;
}

void tw_ring_take_back(tw_ring *r)
{
    const tw_ring_state *reader = tw_ring_peer(r);
    *r = (tw_ring){r->fd, r->states, TW_READER, reader->ring, reader->overflow, reader->frames, 0};
}
