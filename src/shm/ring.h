/* A queue of frames in shared memory, from one writer to one reader.
 *
 * The frames lie in *segments*, each of which is a circular buffer in a file of its own. When the
 * newest has no room, the writer goes on in a larger one. So it never waits for the reader, what it
 * has written outlives it, and a backlog's memory is freed a file at a time. The reader can only
 * read a segment. What both sides write is in one more file, the *state*.
 *
 * A frame becomes visible by one store, after its bytes, so a writer that is killed leaves no half
 * of one. It is then the writer's until it is *claimed*: by the reader, who claims one frame at a
 * time, or by the writer, who can *revoke* all that are left. Both change one word atomically, so
 * each frame goes to exactly one of them.
 *
 * The peer may write anything into the state at any time. Each side therefore keeps its own
 * positions, checks the other's, and uses no byte that it has not copied out.
 *
 * tests/model/ring.pml is a model of claiming and of sleeping. */
#ifndef TW_SHM_RING_H
#define TW_SHM_RING_H

#include <stdatomic.h>

#include "base/base.h"

enum {
    TW_RING_STATE_SIZE = 4096,
    TW_SMALLEST_SEGMENT = 4096,
    TW_LARGE_SEGMENT = 1 << 20, /* one that is larger is kept only while it is needed */
};

/* The counts only grow. Those that change with each frame have a cache line for each side. */
typedef struct tw_ring_state {
    _Alignas(128) _Atomic uint64_t written; /* frames */
    _Atomic uint64_t written_bytes, sent_notes;

    _Alignas(128) _Atomic uint64_t claimed;
    _Atomic uint64_t released; /* frames whose bytes the reader will not look at again */
    _Atomic uint64_t taken_notes;

    /* A side sets its own, and the other side clears it and wakes that one. */
    _Alignas(128) atomic_uint reader_sleeps, writer_sleeps;
    _Atomic uint64_t wake_at;    /* the count of claimed frames that a sleeping writer waits for */
    atomic_uint flags, appetite; /* these, and the notes, are for the ring's user */
} tw_ring_state;

typedef struct tw_segment {
    struct tw_segment *next;
    uint8_t *bytes;
    size_t size;
    uint64_t first; /* the number of its first frame */
} tw_segment;

/* A place between two frames. */
typedef struct tw_ring_cursor {
    tw_segment *segment;
    uint64_t position; /* in that segment, counting all its rounds */
    uint64_t frame;    /* the number of the next one */
    uint64_t bytes;    /* that all earlier frames have taken up */
} tw_ring_cursor;

/* One side's view. A zeroed one is closed. */
typedef struct tw_ring {
    tw_ring_state *state;
    tw_ring_cursor tail; /* before the oldest frame that is not released */
    tw_ring_cursor head; /* in the newest segment; for the writer, after the newest frame */
    size_t segment_count;
    uint64_t claimed; /* the most that the writer has seen */
} tw_ring;

/* What precedes a frame's bytes. */
typedef struct tw_ring_entry {
    uint64_t size : 63;
    uint64_t mark : 1; /* for the ring's user */
} tw_ring_entry;

/* The writer makes each file and gets its descriptor, or -1 with errno set. The reader maps the
 * same files, in the same order. The descriptors stay the caller's. */
int tw_ring_create(tw_ring *r);
bool tw_ring_open(tw_ring *r, int fd);
int tw_segment_create(tw_segment **segment, size_t size);
tw_segment *tw_segment_open(int fd, size_t size);
void tw_segment_close(tw_segment *segment);

/* Takes the segment, which holds the frames from number `first` on. */
void tw_ring_extend(tw_ring *r, tw_segment *segment, uint64_t first);

void tw_ring_close(tw_ring *r);

/* Frames. Each side reads them: the writer to free their room, and to take them back. */

/* Looks at the frame after the cursor, which must have been written. False if it is damaged. */
bool tw_ring_peek(tw_ring_cursor *c, tw_ring_entry *entry);
void tw_ring_copy(const tw_ring_cursor *c, tw_ring_entry entry, void *bytes);
void tw_ring_pass(tw_ring_cursor *c, tw_ring_entry entry);

/* The writer's */

bool tw_ring_fits(tw_ring *r, size_t size);

/* The size of the segment to go on in, with a frame that does not fit. */
size_t tw_ring_next_size(const tw_ring *r, size_t size);

/* The frame must fit. */
void tw_ring_write(tw_ring *r, tw_span frame, bool mark);

/* The number of the first frame that is not claimed. */
uint64_t tw_ring_claimed(tw_ring *r);

/* Claims all frames, and returns the number of the first that the reader had not. */
uint64_t tw_ring_revoke(tw_ring *r);

/* Frees the room of the frames that the reader has released, and returns that of the others. */
size_t tw_ring_reap(tw_ring *r);

/* The reader's */

static inline bool tw_ring_is_empty(const tw_ring *r)
{
    return r->state->written == r->tail.frame;
}

static inline bool tw_ring_is_revoked(const tw_ring *r)
{
    return r->state->claimed != r->tail.frame;
}

/* Claims the frame at the tail, unless the writer has. */
static inline bool tw_ring_claim(const tw_ring *r)
{
    uint64_t expected = r->tail.frame;
    return atomic_compare_exchange_strong(&r->state->claimed, &expected, expected + 1);
}

/* Moves the tail past its frame, and frees the segments that it has left. */
void tw_ring_release(tw_ring *r, tw_ring_entry entry);

/* Frees the segments that have no more frames. */
void tw_ring_leave_segments(tw_ring *r);

/* Sleeping. A side sets its flag, then looks again at what it waits for, and sleeps only if that
 * has not changed. After each change the other side looks at the flag. All four accesses are
 * sequentially consistent, so at least one side sees the other's store. */

static inline void tw_ring_will_sleep(atomic_uint *sleeps)
{
    if (!*sleeps)
        *sleeps = true;
}

static inline bool tw_ring_must_wake(atomic_uint *sleeps)
{
    return *sleeps && atomic_exchange(sleeps, false);
}

#endif
