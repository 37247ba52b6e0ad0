/* A tensor or an ndarray whose elements lie side by side, but not in C order: a Fortran array, say.
 *
 * It travels as an object of torch.Tensor or numpy.ndarray whose state is {"axes", "data"}. `data`
 * is a buffer, and axis i of the value is axis `axes[i]` of that buffer. Python keeps this order.
 * Readers in C, which know buffers only in C order, get a copy. */
#ifndef TW_WIRE_PERMUTED_H
#define TW_WIRE_PERMUTED_H

#include "wire/cursor.h"

typedef struct tw_permuted {
    tw_buffer data;
    uint8_t axes[TW_MAX_DIMS];
} tw_permuted;

/* The kind of buffer whose class has this qualified name, or TW_BUFFER_NONE. */
tw_buffer_kind tw_buffer_of_class(tw_span name);

/* Reads the state of an object whose class is that of `kind`. For any other state than the above,
 * well-formed or not, it is false and sets no error. */
bool tw_read_permuted(tw_wire_cursor state, tw_buffer_kind kind, tw_permuted *value);

/* The value in C order, with its elements in `arena` unless they are pooled. False if memory is
 * out. */
bool tw_unpermute(const tw_permuted *value, tw_arena *arena, tw_buffer *buffer);

#endif
