/* The decoder's inner loops. Most values in a message are nil, a flag or a number. */
#ifndef TW_EXT_DECODE_NEXT_H
#define TW_EXT_DECODE_NEXT_H

#include "decoder.h"

/* The value at `*at` if it is one of those and `plain` has its family, with `*at` moved past it.
 * Else NULL with no exception, and decode_value must try: it also reports running out of memory. */
TW_INLINE PyObject *unpack_scalar(const engine_object *engine, const uint8_t **at,
                                  const uint8_t *end, unsigned plain)
{
    const uint8_t *p = *at;
    if (TW_UNLIKELY(p == end))
        return NULL;
    unsigned first = *p;
    PyObject *value = engine->one_byte_values[first];
    if (TW_LIKELY(plain & engine->one_byte_families[first])) {
        *at = p + 1;
        return Py_NewRef(value);
    }

    bool is_float = first == TW_MP_FLOAT64 && plain & TW_BIT(TW_FLOAT);
    bool is_uint = first >= TW_MP_UINT8 && first <= TW_MP_UINT32 && plain & TW_BIT(TW_INT);
    if (!(is_float || is_uint) || end - p < TW_MAX_HEAD)
        return NULL;
    union {
        uint64_t bits;
        double real;
    } word;
    memcpy(&word.bits, p + 1, sizeof word.bits);
    word.bits = __builtin_bswap64(word.bits);
    size_t width = is_float ? sizeof(double) : (size_t)1 << (first - TW_MP_UINT8);
    value = is_float ? PyFloat_FromDouble(word.real)
                     : PyLong_FromLong((long)(word.bits >> (64 - 8 * width)));
    if (TW_UNLIKELY(!value))
        PyErr_Clear();
    else
        *at = p + 1 + width;
    return value;
}

/* decode_value for a loop that keeps its position in `*at`, which can live in a register. The loop
 * stores it in the reader when it ends. */
TW_INLINE PyObject *decode_at(decoder *d, const uint8_t **at, const tw_type *type)
{
    PyObject *value = unpack_scalar(d->walk.engine, at, d->in.end, type->plain);
    if (!value) {
        d->in.pos = *at;
        value = decode_value(d, type);
        *at = d->in.pos;
    }
    return value;
}

TW_INLINE PyObject *decode_next(decoder *d, const tw_type *type)
{
    return decode_at(d, &d->in.pos, type);
}

#endif
