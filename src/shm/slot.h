/* A file of shared memory that travels beside a frame, with one or more of its large buffers.
 *
 * The frame names each buffer by a tw_slot_part. Each holder has a copy-on-write mapping of its
 * own, so it may write, and no other sees that. The sender's pool reuses the file when the kernel
 * says that the last descriptor and mapping are gone, so nobody has to give a slot back. */
#ifndef TW_SHM_SLOT_H
#define TW_SHM_SLOT_H

#include "wire/buffer.h"

enum {
    TW_MAX_SLOTS = 64,      /* of one frame */
    TW_PART_ALIGNMENT = 64, /* of each buffer in a slot, as in PyTorch's own memory */
};

typedef struct tw_slot_ref {
    uint64_t token, size;
} tw_slot_ref;

/* A slot that its pool has no room for is *spilled*, and has an odd token. It only saves the frame
 * from carrying the bytes: its receiver copies them out, and keeps nothing of it. */
static inline bool tw_is_spilled(tw_slot_ref ref)
{
    return ref.token & 1;
}

static inline bool tw_slot_has(tw_slot_ref slot, tw_slot_part part)
{
    return slot.token == part.token && part.offset <= slot.size &&
           part.size <= slot.size - part.offset;
}

typedef struct tw_slot_file {
    tw_slot_ref ref;
    int fd;        /* by which it can be passed on, or -1 */
    uint8_t *data; /* NULL if it is only held */
} tw_slot_file;

/* Those that travel with a frame. */
typedef struct tw_slots {
    tw_slot_file *items;
    size_t count;
} tw_slots;

/* Takes `fd` in any case. False if it is not shared memory of the size that `ref` says. */
bool tw_slot_open(tw_slot_file *slot, tw_slot_ref ref, int fd);

/* Keeps a slot from being used again, by a descriptor of its own and with no mapping. False if the
 * slot has no descriptor, or the process cannot afford one. */
bool tw_slot_hold(tw_slot_file *held, const tw_slot_file *slot);

/* One that failed to open, or is closed already, is fine. */
void tw_slot_close(tw_slot_file *slot);

/* NULL if none of them has it. */
const tw_slot_file *tw_slots_find(tw_slots slots, tw_slot_part part);

/* Whether the header of a native frame says that it names slots. */
static inline bool tw_has_pooled(tw_span frame)
{
    return tw_frame_flags(frame) & TW_FLAG_POOLED;
}

/* Copies a frame with the bytes of each part in its place, and finishes the writer. */
bool tw_inline_slots(tw_span frame, tw_slots slots, tw_writer *w);

/* The same on the heap, for the caller to free. It has no data after an error. */
tw_span tw_inlined(tw_span frame, tw_slots slots, tw_error *error);

/* The same for a frame that is on its way, which has no data only if memory is out. One that names
 * a slot that it lacks stays as it is, for its receiver to report. */
tw_span tw_self_contained(tw_span frame, tw_slots slots);

#endif
