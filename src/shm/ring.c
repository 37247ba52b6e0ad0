#include "shm/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shm/memory.h"

enum {
    ENTRY = sizeof(tw_ring_entry),
    LARGEST_STEP = 16 << 20, /* a segment is larger only for a frame that needs it */
};

_Static_assert(sizeof(tw_ring_state) <= TW_RING_STATE_SIZE, "the state fits its file");
_Static_assert(ATOMIC_LONG_LOCK_FREE == 2, "a lock would not be shared between processes");

/* Files */

bool tw_ring_open(tw_ring *r, int fd)
{
    r->state =
        tw_memory_map(fd, TW_RING_STATE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE);
    return r->state != NULL;
}

int tw_ring_create(tw_ring *r)
{
    int fd;
    r->state = tw_memory_new("tokenwire-ring", TW_RING_STATE_SIZE, &fd);
    return fd;
}

/* Takes the mapping in any case, which may be NULL. */
static tw_segment *segment_of(uint8_t *bytes, size_t size)
{
    tw_segment *segment = bytes ? malloc(sizeof *segment) : NULL;
    if (segment)
        *segment = (tw_segment){.bytes = bytes, .size = size};
    else if (bytes)
        (void)munmap(bytes, size);
    return segment;
}

int tw_segment_create(tw_segment **segment, size_t size)
{
    int fd;
    *segment = segment_of(tw_memory_new("tokenwire-ring", size, &fd), size);
    if (*segment)
        tw_memory_protect(fd);
    else
        tw_close(&fd);
    return fd;
}

tw_segment *tw_segment_open(int fd, size_t size)
{
    errno = EPROTO;
    if (size < TW_SMALLEST_SEGMENT || size % ENTRY != 0)
        return NULL;
    return segment_of(tw_memory_map(fd, size, PROT_READ, MAP_SHARED | MAP_POPULATE), size);
}

void tw_segment_close(tw_segment *segment)
{
    (void)munmap(segment->bytes, segment->size);
    free(segment);
}

void tw_ring_extend(tw_ring *r, tw_segment *segment, uint64_t first)
{
    segment->first = first;
    *(r->head.segment ? &r->head.segment->next : &r->tail.segment) = segment;
    r->head.segment = segment;
    r->head.position = 0;
    r->segment_count++;
}

void tw_ring_close(tw_ring *r)
{
    for (tw_segment *segment, *next = r->tail.segment; (segment = next);) {
        next = segment->next;
        tw_segment_close(segment);
    }
    if (r->state)
        (void)munmap(r->state, TW_RING_STATE_SIZE);
    *r = (tw_ring){0};
}

/* Frames */

/* What a frame takes up. An entry is thus never cut by the end of its segment. */
static uint64_t footprint(uint64_t size)
{
    return ENTRY + (size + ENTRY - 1) / ENTRY * ENTRY;
}

TW_INLINE void copy_bytes(const tw_ring_cursor *c, bool writes, void *bytes, size_t size)
{
    const tw_segment *segment = c->segment;
    uint8_t *own = bytes;
    for (size_t part, at = (c->position + ENTRY) % segment->size; size > 0; at = 0) {
        part = size < segment->size - at ? size : segment->size - at;
        memcpy(writes ? segment->bytes + at : own, writes ? own : segment->bytes + at, part);
        own += part;
        size -= part;
    }
}

static uint8_t *entry_at(const tw_ring_cursor *c)
{
    return c->segment->bytes + c->position % c->segment->size;
}

static bool has_left_segment(const tw_ring_cursor *c)
{
    return c->segment->next && c->segment->next->first <= c->frame;
}

static void enter_next_segment(tw_ring_cursor *c)
{
    c->segment = c->segment->next;
    c->position = 0;
}

bool tw_ring_peek(tw_ring_cursor *c, tw_ring_entry *entry)
{
    while (has_left_segment(c))
        enter_next_segment(c);
    memcpy(entry, entry_at(c), ENTRY);
    atomic_signal_fence(memory_order_seq_cst); /* the compiler must not load it a second time */
    return entry->size <= c->segment->size - ENTRY;
}

void tw_ring_copy(const tw_ring_cursor *c, tw_ring_entry entry, void *bytes)
{
    copy_bytes(c, false, bytes, entry.size);
}

void tw_ring_pass(tw_ring_cursor *c, tw_ring_entry entry)
{
    c->position += footprint(entry.size);
    c->bytes += footprint(entry.size);
    c->frame++;
}

void tw_ring_leave_segments(tw_ring *r)
{
    while (TW_UNLIKELY(has_left_segment(&r->tail))) {
        tw_segment *left = r->tail.segment;
        enter_next_segment(&r->tail);
        tw_segment_close(left);
        r->segment_count--;
    }
}

void tw_ring_release(tw_ring *r, tw_ring_entry entry)
{
    tw_ring_pass(&r->tail, entry);
    atomic_store_explicit(&r->state->released, r->tail.frame, memory_order_release);
    tw_ring_leave_segments(r);
}

/* Writing */

static uint64_t believe_claims(tw_ring *r, uint64_t claimed)
{
    if (claimed > r->claimed)
        r->claimed = claimed < r->head.frame ? claimed : r->head.frame;
    return r->claimed;
}

uint64_t tw_ring_claimed(tw_ring *r)
{
    return r->claimed == r->head.frame ? r->claimed : believe_claims(r, r->state->claimed);
}

uint64_t tw_ring_revoke(tw_ring *r)
{
    const uint64_t first = believe_claims(r, atomic_exchange(&r->state->claimed, r->head.frame));
    r->claimed = r->head.frame;
    return first;
}

/* It walks the frames itself. If it took the reader's word for a position, a reader could have it
 * overwrite frames that then go to another. */
size_t tw_ring_reap(tw_ring *r)
{
    const uint64_t released = r->state->released, claimed = tw_ring_claimed(r);
    tw_ring_entry entry;
    tw_ring_leave_segments(r);
    while (r->tail.frame < released && r->tail.frame < claimed && tw_ring_peek(&r->tail, &entry)) {
        tw_ring_pass(&r->tail, entry);
        tw_ring_leave_segments(r);
    }
    return r->head.bytes - r->tail.bytes;
}

static bool has_room(const tw_ring *r, size_t size)
{
    const tw_segment *newest = r->head.segment;
    const uint64_t used = r->head.position - (r->tail.segment == newest ? r->tail.position : 0);
    return used <= newest->size && footprint(size) <= newest->size - used;
}

bool tw_ring_fits(tw_ring *r, size_t size)
{
    if (TW_LIKELY(has_room(r, size)))
        return true;
    (void)tw_ring_reap(r);
    return has_room(r, size);
}

/* With some to spare, so that the next frame of about this size fits too. */
size_t tw_ring_next_size(const tw_ring *r, size_t size)
{
    const size_t doubled = 2 * r->head.segment->size, unit = TW_SMALLEST_SEGMENT;
    const size_t step = doubled < LARGEST_STEP ? doubled : LARGEST_STEP;
    const size_t spare = size / 8 < LARGEST_STEP ? size / 8 : LARGEST_STEP;
    const size_t needed = (footprint(size) + spare + unit - 1) / unit * unit;
    return needed > step ? needed : step;
}

void tw_ring_write(tw_ring *r, tw_span frame, bool mark)
{
    const tw_ring_entry entry = {frame.size & INT64_MAX, mark};
    memcpy(entry_at(&r->head), &entry, ENTRY);
    copy_bytes(&r->head, true, (void *)frame.data, frame.size);
    tw_ring_pass(&r->head, entry);
    atomic_store_explicit(&r->state->written_bytes, r->head.bytes, memory_order_relaxed);
    r->state->written = r->head.frame;
}
