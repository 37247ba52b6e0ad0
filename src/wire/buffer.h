/* Buffers (array.array, torch.Tensor, numpy.ndarray) in each of their spellings.
 *
 *   tuple dialect  [typecode, bin] or [shape, dtype, bin]; a tensor may add its device. Only
 *                  the declared type says that this is a buffer.
 *   Ext dialect    an extension whose type is the kind: a big-endian u32, that many bytes of
 *                  msgpack (typecode, [shape, dtype] or [shape, dtype, device]), then the data.
 *   native form    the tuple dialect's items after a marker. */
#ifndef TW_WIRE_BUFFER_H
#define TW_WIRE_BUFFER_H

#include "wire/native.h"

/* The numbers are the types of the Ext dialect. */
typedef enum tw_buffer_kind {
    TW_BUFFER_NONE = 0,
    TW_BUFFER_ARRAY = 1,
    TW_BUFFER_TENSOR = 2,
    TW_BUFFER_NDARRAY = 3,
} tw_buffer_kind;

static inline tw_buffer_kind tw_buffer_of_form(tw_form form)
{
    return (tw_buffer_kind)(TW_BUFFER_ARRAY + (form - TW_FORM_ARRAY));
}

static inline tw_form tw_form_of_buffer(tw_buffer_kind kind)
{
    return (tw_form)(TW_FORM_ARRAY + (kind - TW_BUFFER_ARRAY));
}

typedef enum tw_dialect {
    TW_DIALECT_TUPLE,
    TW_DIALECT_EXT,
    TW_DIALECT_FORM,
} tw_dialect;

enum {
    TW_MAX_DIMS = 64, /* numpy's limit */
    /* From this size on, to copy a buffer costs more than to arrange for it not to be copied. */
    TW_LARGE_BUFFER = 64 * 1024,
};

/* Names bytes that travel beside the frame, in a slot of shared memory. See shm/slot.h. */
typedef struct tw_slot_part {
    uint64_t token, offset, size;
} tw_slot_part;

/* The spans point into the frame. `data` is in C order and may have any alignment. */
typedef struct tw_buffer {
    tw_buffer_kind kind;
    bool pooled;
    tw_span dtype;  /* "q", "bfloat16" or "<f4", by kind */
    tw_span device; /* a tensor's; empty means the CPU */
    tw_span data;   /* empty if pooled */
    tw_slot_part part;
    size_t ndim; /* an array has one, and only the readers fill it in */
    uint64_t shape[TW_MAX_DIMS];
} tw_buffer;

/* The bytes per element, or 0 for a dtype that we do not know, such as a structured one. */
size_t tw_item_size(tw_buffer_kind kind, tw_span dtype);

/* Whether Python can read a buffer with this dtype. A reader need not know a dtype, since a later
 * PyTorch may add one; a writer refuses what is more likely a slip, such as "f32". */
bool tw_is_dtype(tw_buffer_kind kind, tw_span dtype);

/* Whether it is numpy's string for a number, such as "<f4". */
bool tw_is_number_dtype(tw_span dtype);

/* Reads the first two items of a tensor or an ndarray. */
bool tw_read_shape_and_dtype(tw_reader *r, tw_buffer *buffer);

/* Both readers check that shape, dtype and the size of the data agree. */

/* Reads the `count` items of the tuple dialect or the native form, whose head has been read. */
bool tw_read_buffer(tw_reader *r, tw_buffer_kind kind, size_t count, tw_buffer *buffer);

static inline bool tw_is_buffer_ext(const tw_token *ext)
{
    return ext->ext_type >= TW_BUFFER_ARRAY && ext->ext_type <= TW_BUFFER_NDARRAY;
}

/* Opens an extension that `r` has just read and for which tw_is_buffer_ext holds. */
bool tw_read_buffer_ext(const tw_reader *r, const tw_token *ext, tw_buffer *buffer);

/* A pooled buffer needs a native frame, and TW_FLAG_POOLED on it. */
void tw_write_buffer(tw_writer *w, tw_dialect dialect, const tw_buffer *buffer);

/* What that writes before the data, in the tuple dialect or the native form. */
void tw_begin_buffer(tw_writer *w, tw_dialect dialect, const tw_buffer *buffer);

/* Writes 64-bit integers as an array. */
void tw_write_token_array(tw_writer *w, tw_dialect dialect, const void *ids, size_t count);

/* Reads the items of a `pooled` form; and writes a whole one. */
bool tw_read_slot_part(tw_reader *r, tw_slot_part *part);
void tw_write_slot_part(tw_writer *w, tw_slot_part part);

/* Reads on to the next `pooled` form, wherever in a native frame it lies. False at the end of the
 * frame or on an error. */
bool tw_next_slot_part(tw_reader *r, tw_slot_part *part);

#endif
