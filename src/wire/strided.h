/* A buffer whose elements may lie in any order within their storage, as in a pickle. */
#ifndef TW_WIRE_STRIDED_H
#define TW_WIRE_STRIDED_H

#include "wire/buffer.h"

/* Strides and offset count elements. An array has no dimensions here: it is all of its storage. */
typedef struct tw_strided {
    tw_buffer_kind kind;
    bool requires_grad;
    tw_span dtype, device; /* as in a tw_buffer */
    tw_span storage;
    uint64_t offset;
    size_t ndim;
    const uint64_t *shape, *strides;
} tw_strided;

/* Counts the elements. False if the dtype is unknown, or one lies outside the storage. */
bool tw_count_elements(const tw_strided *s, uint64_t *count);

/* Copies the `count` elements, which must all lie in the storage, to `out` in C order. */
void tw_gather(const tw_strided *s, size_t item_size, uint64_t count, uint8_t *out);

/* Writes one that can be counted as a native form, with its elements in C order. */
void tw_write_strided(tw_writer *w, const tw_strided *s);

#endif
