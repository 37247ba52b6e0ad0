/* The shared memory behind a pool, as its sender and its receivers both see it.
 *
 * A segment is a memfd. It has no name in any file system, so the kernel frees it with the last
 * process that uses it, however that ends. It is sealed against shrinking and its pages are
 * allocated before use, so no access can raise SIGBUS.
 *
 * Each user keeps a lock on one byte of the file. The kernel drops the locks of a dead process,
 * which is how the others can tell. */
#ifndef TW_SHM_SEGMENT_H
#define TW_SHM_SEGMENT_H

#include <stdatomic.h>

#include "base/base.h"

enum {
    TW_SEGMENT_VERSION = 1,
    TW_SEGMENT_SLOTS = 1024,
    TW_SEGMENT_DATA = 64 * 1024, /* where the slots' bytes start */
};

/* Who has a slot. It is also the byte that this user locks. */
enum {
    TW_HOLDER_NOBODY,
    TW_HOLDER_SENDER, /* being filled, or named by a frame on its way */
    TW_HOLDER_FIRST_RECEIVER,
};

typedef struct tw_segment_slot {
    /* tw_slot_state. The generation grows with each hand-over, so a reference works only once. */
    _Atomic uint64_t state;
    _Atomic uint64_t offset, size; /* in the segment; set before the state */
} tw_segment_slot;

typedef struct tw_segment {
    uint32_t version;
    _Atomic uint32_t receivers; /* how many have ever attached */
    tw_segment_slot slots[TW_SEGMENT_SLOTS];
} tw_segment;

_Static_assert(sizeof(tw_segment) <= TW_SEGMENT_DATA, "the table must end before the data");

static inline uint64_t tw_slot_state(uint32_t generation, uint32_t holder)
{
    return (uint64_t)generation << 32 | holder;
}

typedef struct tw_segment_name {
    char text[32];
} tw_segment_name;

/* The memfd's label. A receiver opens nothing that lacks it. */
tw_segment_name tw_segment_name_of(uint64_t token);

/* Takes the lock of `holder` until `fd`, and every mapping made from it, is closed. */
bool tw_segment_hold(int fd, uint32_t holder);

/* False only if it is certain that `holder`, who must not be the owner of `fd`, has gone. */
bool tw_segment_is_alive(int fd, uint32_t holder);

#endif
