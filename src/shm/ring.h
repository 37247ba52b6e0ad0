/* A queue of frames in shared memory, from one writer to one reader.
 *
 * Its file holds a header, a ring of 1 MiB, and then the overflow: a log that takes what the ring
 * has no room for, and whose pages the reader frees as it goes. So the writer never waits for the
 * reader, and what it has written outlives it.
 *
 * A frame becomes visible by one store, after its bytes, so a writer that is killed leaves no half
 * of one. The peer may write anything anywhere at any time. Each side therefore keeps its own
 * positions, checks the other's, and uses no byte that it has not copied out.
 *
 * tests/model/ring.pml is a model of the positions and of sleeping. */
#ifndef TW_SHM_RING_H
#define TW_SHM_RING_H

#include <stdatomic.h>

#include "base/base.h"

enum {
    TW_RING_SIZE = 1 << 20,
    TW_RING_HEADER_SIZE = 4096,
};

typedef enum tw_ring_side {
    TW_WRITER,
    TW_READER,
} tw_ring_side;

/* What one side publishes. The positions only grow. */
typedef struct tw_ring_state {
    _Alignas(128) _Atomic uint64_t ring; /* bytes written or read */
    _Atomic uint64_t overflow;
    _Atomic uint64_t frames;
    _Alignas(128) atomic_uint is_asleep; /* the other side clears it, and wakes this one */
    atomic_uint flags;                   /* these three are for the ring's user */
    _Atomic uint64_t limit, proof;
} tw_ring_state;

/* One side's view. */
typedef struct tw_ring {
    int fd;
    tw_ring_state *states; /* by side, at the start of the mapping */
    tw_ring_side side;
    uint64_t ring, overflow, frames;
    uint64_t mark; /* in the overflow: up to where the writer has room, or the reader has freed */
} tw_ring;

/* What precedes a frame's bytes. */
typedef struct tw_ring_entry {
    uint64_t size;
    uint32_t tag;
    uint32_t has_overflowed;
} tw_ring_entry;

/* For the writer, and with its descriptor for the reader, who takes it in any case. Close the ring
 * after a failure too. */
bool tw_ring_create(tw_ring *r);
bool tw_ring_open(tw_ring *r, int fd);
void tw_ring_close(tw_ring *r);

static inline tw_ring_state *tw_ring_own(const tw_ring *r)
{
    return &r->states[r->side];
}

static inline tw_ring_state *tw_ring_peer(const tw_ring *r)
{
    return &r->states[!r->side];
}

/* Whether the overflow can take a frame of this size without endangering the process. */
bool tw_ring_has_room(tw_ring *r, size_t size);

/* False if the system refuses the memory. */
bool tw_ring_write(tw_ring *r, tw_span frame, uint32_t tag);

/* For the reader. */
static inline bool tw_ring_is_empty(const tw_ring *r)
{
    return tw_ring_peer(r)->overflow == r->overflow && tw_ring_peer(r)->ring == r->ring;
}

/* Looks at the next frame of a ring that is not empty, copies its bytes, and moves past it. The
 * first two are false if the peer has damaged the ring. */
bool tw_ring_peek(const tw_ring *r, tw_ring_entry *entry);
bool tw_ring_copy(const tw_ring *r, const tw_ring_entry *entry, void *bytes);
void tw_ring_skip(tw_ring *r, const tw_ring_entry *entry);

/* The bytes that are written and not read, if the peer is honest. */
size_t tw_ring_unread(const tw_ring *r);

/* Makes the writer the reader of what a reader that is gone has left. */
void tw_ring_take_back(tw_ring *r);

/* To sleep, a side calls the first, then looks again at what it waits for, and sleeps only if that
 * has not changed. After each change the other side asks the second. All four accesses are
 * sequentially consistent, so at least one side sees the other's store. */

static inline void tw_ring_will_sleep(const tw_ring *r)
{
    tw_ring_own(r)->is_asleep = true;
}

static inline bool tw_ring_must_wake(const tw_ring *r)
{
    return tw_ring_peer(r)->is_asleep && atomic_exchange(&tw_ring_peer(r)->is_asleep, false);
}

#endif
