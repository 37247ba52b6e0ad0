/* Loads and copies of a few bytes, where a call into the C library costs more than the work. */
#ifndef TW_EXT_BYTES_H
#define TW_EXT_BYTES_H

#include "base/base.h"

/* Up to eight bytes as a little-endian word. `size` should be a constant. */
TW_INLINE uint64_t load_word(const uint8_t *bytes, size_t size)
{
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

/* msgpack's floats, which are big-endian. */

TW_INLINE double load_float64(const uint8_t *bytes)
{
    uint64_t bits = __builtin_bswap64(load_word(bytes, sizeof bits));
    double real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

TW_INLINE double load_float32(const uint8_t *bytes)
{
    uint32_t bits = __builtin_bswap32((uint32_t)load_word(bytes, sizeof bits));
    float real;
    memcpy(&real, &bits, sizeof real);
    return real;
}

/* Copies from `width` to twice `width` bytes, as two pieces that may overlap. */
TW_INLINE void copy_ends(uint8_t *to, tw_span from, size_t width)
{
    /* NOLINTNEXTLINE(*.UninitializedRead): it misses writes to a buffer whose end is const */
    memcpy(to, from.data, width);
    memcpy(to + from.size - width, from.data + from.size - width, width);
}

/* Returns the end of the copy. */
TW_INLINE uint8_t *copy_bytes(uint8_t *to, tw_span from)
{
    if (from.size > 32)
        memcpy(to, from.data, from.size);
    else if (from.size >= 16)
        copy_ends(to, from, 16);
    else if (from.size >= 8)
        copy_ends(to, from, 8);
    else if (from.size >= 4)
        copy_ends(to, from, 4);
    else if (from.size >= 2)
        copy_ends(to, from, 2);
    else if (from.size == 1)
        *to = *from.data;
    return to + from.size;
}

TW_INLINE bool same_ends(const uint8_t *a, tw_span b, size_t width)
{
    const size_t last = b.size - width;
    return !((load_word(a, width) ^ load_word(b.data, width)) |
             (load_word(a + last, width) ^ load_word(b.data + last, width)));
}

/* Whether `a` opens with the bytes of `b`. */
TW_INLINE bool same_bytes(const uint8_t *a, tw_span b)
{
    if (b.size > 32)
        return memcmp(a, b.data, b.size) == 0;
    if (b.size > 16)
        return same_ends(a, (tw_span){b.data, 16}, 8) &&
               same_ends(a + b.size - 16, (tw_span){b.data + b.size - 16, 16}, 8);
    return b.size >= 8   ? same_ends(a, b, 8)
           : b.size >= 4 ? same_ends(a, b, 4)
           : b.size >= 2 ? same_ends(a, b, 2)
                         : b.size == 0 || *a == *b.data;
}

#endif
