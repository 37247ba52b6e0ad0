#include "wire/strided.h"

#include <stdlib.h>

bool tw_count_elements(const tw_strided *s, uint64_t *count)
{
    const size_t item_size = tw_item_size(s->kind, s->dtype);
    uint64_t last = s->offset, reach;
    if (item_size == 0)
        return false;
    *count = s->kind == TW_BUFFER_ARRAY ? s->storage.size / item_size : 1;
    for (size_t i = 0; i < s->ndim; i++) {
        if (__builtin_mul_overflow(*count, s->shape[i], count))
            return false;
    }
    for (size_t i = 0; *count > 0 && i < s->ndim; i++) {
        if (__builtin_mul_overflow(s->shape[i] - 1, s->strides[i], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    }
    return s->storage.size % item_size == 0 && (*count == 0 || last < s->storage.size / item_size);
}

static bool is_contiguous(const tw_strided *s)
{
    uint64_t expected = 1;
    for (size_t i = s->ndim; i > 0; i--) {
        if (s->shape[i - 1] > 1 && s->strides[i - 1] != expected)
            return false;
        expected *= s->shape[i - 1];
    }
    return true;
}

void tw_gather(const tw_strided *s, size_t item_size, uint64_t count, uint8_t *out)
{
    uint64_t index[TW_MAX_DIMS] = {0}, at = s->offset;
    for (uint64_t n = 0; n < count; n++) {
        memcpy(out + n * item_size, s->storage.data + at * item_size, item_size);
        for (size_t i = s->ndim; i > 0; i--) {
            at += s->strides[i - 1];
            if (++index[i - 1] < s->shape[i - 1])
                break;
            at -= index[i - 1] * s->strides[i - 1];
            index[i - 1] = 0;
        }
    }
}

void tw_write_strided(tw_writer *w, const tw_strided *s)
{
    tw_buffer buffer = {s->kind, .dtype = s->dtype, .device = s->device, .ndim = s->ndim};
    const size_t item_size = tw_item_size(s->kind, s->dtype);
    uint64_t count = 0;
    (void)tw_count_elements(s, &count);
    if (__builtin_mul_overflow(count, item_size, &buffer.data.size))
        buffer.data.size = SIZE_MAX;
    if (!tw_reserve(w, buffer.data.size))
        return;

    uint8_t *copy = NULL;
    if (count > 0 && is_contiguous(s)) {
        buffer.data.data = s->storage.data + s->offset * item_size;
    } else if (count > 0) {
        buffer.data.data = copy = malloc(buffer.data.size);
        if (!copy) {
            (void)TW_NO_MEMORY(w->error);
            return;
        }
        tw_gather(s, item_size, count, copy);
    }
    for (size_t i = 0; i < s->ndim; i++)
        buffer.shape[i] = s->shape[i];
    tw_write_buffer(w, TW_DIALECT_FORM, &buffer);
    free(copy);
}
