/* Frames that name slots. */
#ifndef TW_TESTS_SHM_SLOTS_H
#define TW_TESTS_SHM_SLOTS_H

#include "shm/pool.h"
#include "support.h"

/* A list of tensors, for the caller to free. They are in the frame unless `is_pooled`. */
static inline tw_span frame_of_slots(tw_slots slots, bool is_pooled)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_write_header(&w, 0, 1);
    tw_set_frame_flags(&w, is_pooled ? TW_FLAG_POOLED : 0);
    tw_write_length(&w, TW_ARRAY, slots.count);
    for (const tw_slot_file *s = slots.items; s < slots.items + slots.count; s++)
        tw_write_buffer(&w, TW_DIALECT_FORM,
                        &(tw_buffer){TW_BUFFER_TENSOR, is_pooled, SPAN("uint8"),
                                     .data = {s->data, is_pooled ? 0 : s->ref.size},
                                     .part = {s->ref.token, 0, s->ref.size}, .ndim = 1,
                                     .shape = {s->ref.size}});
    return written(&w);
}

static inline tw_slot_file filled_slot(tw_pool *pool, size_t size, int fill)
{
    tw_slot_file slot;
    void *room = tw_pool_reserve(pool, size, &slot);
    assert_non_null(room);
    memset(room, fill, size);
    return slot;
}

#endif
