/* Writes msgpack, with the same choice of encodings as msgspec: the shortest for integers and
 * lengths, and always 64 bits for floats. */
#ifndef TW_WIRE_WRITER_H
#define TW_WIRE_WRITER_H

#include "base/base.h"
#include "base/error.h"
#include "wire/msgpack.h"

/* tw_pack_* store at `p`, which has room for TW_MAX_HEAD bytes, and return the new end. They are
 * for loops that reserve once; everything else uses tw_write_*. */

TW_INLINE uint8_t *tw_pack_head(uint8_t *p, unsigned first, size_t width, uint64_t value)
{
    uint64_t big_endian = __builtin_bswap64(value << (64 - 8 * width));
    *p = (uint8_t)first;
    memcpy(p + 1, &big_endian, width);
    return p + 1 + width;
}

TW_INLINE uint8_t *tw_pack_byte(uint8_t *p, uint64_t byte)
{
    *p = (uint8_t)byte;
    return p + 1;
}

TW_INLINE uint8_t *tw_pack_bool(uint8_t *p, bool value)
{
    return tw_pack_byte(p, value ? TW_MP_TRUE : TW_MP_FALSE);
}

TW_INLINE uint8_t *tw_pack_uint(uint8_t *p, uint64_t value)
{
    if (value < TW_MP_FIXMAP)
        return tw_pack_byte(p, value);
    if (value <= UINT8_MAX)
        return tw_pack_head(p, TW_MP_UINT8, 1, value);
    if (value <= UINT16_MAX)
        return tw_pack_head(p, TW_MP_UINT16, 2, value);
    if (value <= UINT32_MAX)
        return tw_pack_head(p, TW_MP_UINT32, 4, value);
    return tw_pack_head(p, TW_MP_UINT64, 8, value);
}

TW_INLINE uint8_t *tw_pack_int(uint8_t *p, int64_t value)
{
    if (value >= 0)
        return tw_pack_uint(p, (uint64_t)value);
    if (value >= -32)
        return tw_pack_byte(p, (uint64_t)value);
    if (value >= INT8_MIN)
        return tw_pack_head(p, TW_MP_INT8, 1, (uint64_t)value);
    if (value >= INT16_MIN)
        return tw_pack_head(p, TW_MP_INT16, 2, (uint64_t)value);
    if (value >= INT32_MIN)
        return tw_pack_head(p, TW_MP_INT32, 4, (uint64_t)value);
    return tw_pack_head(p, TW_MP_INT64, 8, (uint64_t)value);
}

TW_INLINE uint8_t *tw_pack_float(uint8_t *p, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return tw_pack_head(p, TW_MP_FLOAT64, 8, bits);
}

/* The head of a TW_STR, TW_BIN, TW_ARRAY or TW_MAP. */
TW_INLINE uint8_t *tw_pack_length(uint8_t *p, tw_family family, uint32_t length)
{
    if (family == TW_ARRAY || family == TW_MAP) {
        bool map = family == TW_MAP;
        if (length < 16)
            return tw_pack_byte(p, (map ? TW_MP_FIXMAP : TW_MP_FIXARRAY) + length);
        if (length <= UINT16_MAX)
            return tw_pack_head(p, map ? TW_MP_MAP16 : TW_MP_ARRAY16, 2, length);
        return tw_pack_head(p, map ? TW_MP_MAP32 : TW_MP_ARRAY32, 4, length);
    }
    bool text = family == TW_STR;
    if (text && length < 32)
        return tw_pack_byte(p, TW_MP_FIXSTR + length);
    if (length <= UINT8_MAX)
        return tw_pack_head(p, text ? TW_MP_STR8 : TW_MP_BIN8, 1, length);
    if (length <= UINT16_MAX)
        return tw_pack_head(p, text ? TW_MP_STR16 : TW_MP_BIN16, 2, length);
    return tw_pack_head(p, text ? TW_MP_STR32 : TW_MP_BIN32, 4, length);
}

typedef struct tw_writer tw_writer;

/* Moves what is written into memory of `capacity` bytes and returns that, or returns NULL and
 * changes nothing. It lets a caller write straight into memory of its own kind. */
typedef uint8_t *tw_resize_fn(tw_writer *w, size_t capacity);

/* After its first error a writer has no room, so later writes do nothing. */
struct tw_writer {
    uint8_t *start, *pos, *end;
    size_t max_size;
    tw_resize_fn *resize;
    tw_error *error;
};

/* A writer on the heap. The caller frees `start`, after an error too. */
tw_writer tw_writer_on_heap(size_t max_size, tw_error *error);

static inline size_t tw_writer_size(const tw_writer *w)
{
    return (size_t)(w->pos - w->start);
}

static inline tw_span tw_written(const tw_writer *w)
{
    return (tw_span){w->start, tw_writer_size(w)};
}

/* True if nothing failed and the output is within `max_size`, which tw_reserve checks only to
 * within TW_MAX_HEAD bytes. */
bool tw_writer_finish(tw_writer *w);

TW_COLD bool tw_writer_grow(tw_writer *w, size_t room);
TW_COLD void tw_writer_too_long(tw_writer *w, size_t length);

/* Makes room for `size` bytes at `pos`. */
TW_INLINE bool tw_reserve(tw_writer *w, size_t size)
{
    return TW_LIKELY(size <= (size_t)(w->end - w->pos)) || tw_writer_grow(w, size);
}

TW_INLINE void tw_write_nil(tw_writer *w)
{
    if (tw_reserve(w, 1))
        w->pos = tw_pack_byte(w->pos, TW_MP_NIL);
}

TW_INLINE void tw_write_bool(tw_writer *w, bool value)
{
    if (tw_reserve(w, 1))
        w->pos = tw_pack_bool(w->pos, value);
}

static inline void tw_write_int(tw_writer *w, int64_t value)
{
    if (tw_reserve(w, TW_MAX_HEAD))
        w->pos = tw_pack_int(w->pos, value);
}

static inline void tw_write_uint(tw_writer *w, uint64_t value)
{
    if (tw_reserve(w, TW_MAX_HEAD))
        w->pos = tw_pack_uint(w->pos, value);
}

TW_INLINE void tw_write_float(tw_writer *w, double value)
{
    if (tw_reserve(w, TW_MAX_HEAD))
        w->pos = tw_pack_float(w->pos, value);
}

/* The head of a TW_STR, TW_BIN, TW_ARRAY or TW_MAP. The caller writes the contents. */
TW_INLINE void tw_write_length(tw_writer *w, tw_family family, size_t length)
{
    if (TW_UNLIKELY(length > UINT32_MAX))
        tw_writer_too_long(w, length);
    else if (tw_reserve(w, TW_MAX_HEAD))
        w->pos = tw_pack_length(w->pos, family, (uint32_t)length);
}

TW_INLINE void tw_write_raw(tw_writer *w, tw_span bytes)
{
    if (bytes.size > 0 && tw_reserve(w, bytes.size)) {
        memcpy(w->pos, bytes.data, bytes.size);
        w->pos += bytes.size;
    }
}

TW_INLINE void tw_write_str(tw_writer *w, tw_span text)
{
    tw_write_length(w, TW_STR, text.size);
    tw_write_raw(w, text);
}

TW_INLINE void tw_write_bin(tw_writer *w, tw_span bytes)
{
    tw_write_length(w, TW_BIN, bytes.size);
    tw_write_raw(w, bytes);
}

/* The head of an extension. The caller writes its `size` bytes. */
void tw_write_ext_head(tw_writer *w, int8_t type, size_t size);

#endif
