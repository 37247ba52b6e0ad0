#include "shm/slot.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shm/memory.h"
#include "wire/pooled.h"

static uint8_t *map(const tw_slot_file *slot)
{
    return tw_memory_map(slot->fd, slot->ref.size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_NORESERVE);
}

bool tw_slot_open(tw_slot_file *slot, tw_slot_ref ref, int fd)
{
    *slot = (tw_slot_file){ref, fd, NULL};
    slot->data = map(slot);
    if (!slot->data)
        tw_close(&slot->fd);
    return slot->data != NULL;
}

bool tw_slot_hold(tw_slot_file *held, const tw_slot_file *slot)
{
    *held = (tw_slot_file){slot->ref, fcntl(slot->fd, F_DUPFD_CLOEXEC, 0), NULL};
    if (!tw_can_afford(held->fd))
        tw_close(&held->fd);
    return held->fd >= 0;
}

void tw_slot_close(tw_slot_file *slot)
{
    if (slot->data)
        (void)munmap(slot->data, slot->ref.size);
    slot->data = NULL;
    tw_close(&slot->fd);
}

const tw_slot_file *tw_slots_find(tw_slots slots, tw_slot_part part)
{
    for (size_t i = 0; i < slots.count; i++) {
        if (tw_slot_has(slots.items[i].ref, part))
            return &slots.items[i];
    }
    return NULL;
}

static bool copy_part(const tw_slot_file *slot, tw_slot_part part, uint8_t *room)
{
    uint8_t *data = slot->data ? slot->data : map(slot);
    if (!data)
        return false;
    memcpy(room, data + part.offset, part.size);
    if (!slot->data)
        (void)munmap(data, slot->ref.size);
    return true;
}

bool tw_inline_slots(tw_span frame, tw_slots slots, tw_writer *w)
{
    tw_pooled_copy c = tw_pooled_begin(frame, false, w);
    for (tw_slot_part part; tw_pooled_next(&c, &part);) {
        const tw_slot_file *slot = tw_slots_find(slots, part);
        if (!slot)
            return TW_FAIL(w->error, TW_ERR_MALFORMED, (size_t)(c.form - frame.data),
                           "the frame names shared memory that did not come with it");
        uint8_t *room = tw_pooled_make_room(&c, part.size);
        if (room && !copy_part(slot, part, room))
            return TW_NO_MEMORY(w->error);
    }
    return tw_pooled_finish(&c);
}

tw_span tw_inlined(tw_span frame, tw_slots slots, tw_error *error)
{
    size_t size = frame.size + TW_MAX_HEAD; /* enough for one that names no bytes twice */
    for (size_t i = 0; i < slots.count; i++) {
        const size_t bytes = slots.items[i].ref.size;
        size += bytes + bytes / TW_LARGE_BUFFER * TW_MOST_GROWTH;
    }
    tw_writer w = tw_writer_on_heap(size, error);
    if (tw_reserve(&w, size) && tw_inline_slots(frame, slots, &w))
        return (tw_span){w.start, tw_writer_size(&w)};
    free(w.start);
    return (tw_span){0};
}

tw_span tw_self_contained(tw_span frame, tw_slots slots)
{
    tw_error error = {0};
    const tw_span whole = slots.count > 0 ? tw_inlined(frame, slots, &error) : (tw_span){0};
    if (whole.data || error.status == TW_ERR_MEMORY)
        return whole;
    uint8_t *copy = malloc(frame.size + 1);
    if (copy && frame.size > 0)
        memcpy(copy, frame.data, frame.size);
    return (tw_span){copy, frame.size};
}
