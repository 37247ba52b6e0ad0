#include "shm/slot.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "shm/memory.h"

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

const tw_slot_file *tw_slots_find(tw_slots slots, tw_slot_ref ref)
{
    for (size_t i = 0; i < slots.count; i++) {
        if (slots.items[i].ref.token == ref.token && slots.items[i].ref.size == ref.size)
            return &slots.items[i];
    }
    return NULL;
}

static bool write_slot(tw_writer *w, const tw_slot_file *slot)
{
    uint8_t *data = slot->data ? slot->data : map(slot);
    if (!data)
        return TW_NO_MEMORY(w->error);
    tw_write_bin(w, (tw_span){data, slot->ref.size});
    if (!slot->data)
        (void)munmap(data, slot->ref.size);
    return true;
}

bool tw_inline_slots(tw_span frame, tw_slots slots, tw_writer *w)
{
    tw_reader r = tw_reader_of(frame, w->error);
    const uint8_t *copied = r.pos;
    tw_token token;
    tw_form_head head;
    if (tw_peek_head(&r, &token, &head) && head.form == TW_FORM_MESSAGE &&
        tw_read_head(&r, &token, &head)) {
        tw_write_described_header(w, head.fingerprint, head.layout, head.count);
        tw_set_frame_flags(w, head.flags & ~(unsigned)TW_FLAG_POOLED);
        copied = r.pos;
    }
    tw_slot_ref ref;
    for (const uint8_t *at; (at = tw_find_form(&r, TW_FORM_POOLED)); copied = r.pos) {
        if (!tw_read_slot_ref(&r, &ref))
            return false;
        const tw_slot_file *slot = tw_slots_find(slots, ref);
        if (!slot)
            return TW_FAIL(w->error, TW_ERR_MALFORMED, (size_t)(at - frame.data),
                           "the frame names shared memory that did not come with it");
        tw_write_raw(w, (tw_span){copied, (size_t)(at - copied)});
        if (!write_slot(w, slot))
            return false;
    }
    tw_write_raw(w, (tw_span){copied, (size_t)(r.end - copied)});
    return tw_writer_finish(w);
}

tw_span tw_inlined(tw_span frame, tw_slots slots, tw_error *error)
{
    size_t size = frame.size + TW_MAX_HEAD; /* enough for one that names each slot once */
    for (size_t i = 0; i < slots.count; i++)
        size += slots.items[i].ref.size + TW_MAX_HEAD;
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
