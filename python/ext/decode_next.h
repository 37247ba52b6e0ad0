/* decode_value for the inner loops: most values in a batch are nil, a flag or a number. */
#ifndef TW_EXT_DECODE_NEXT_H
#define TW_EXT_DECODE_NEXT_H

#include "decoder.h"

TW_INLINE PyObject *decode_next(decoder *d, const tw_type *type)
{
    tw_reader *r = &d->in;
    if (TW_UNLIKELY(tw_reader_left(r) < TW_MAX_HEAD))
        return decode_value(d, type);

    unsigned first = *r->pos, plain = type->plain;
    if (first < TW_MP_FIXMAP && plain & TW_BIT(TW_INT)) {
        r->pos++;
        return Py_NewRef(d->walk.engine->small_ints[first]);
    }
    if (first == TW_MP_NIL && plain & TW_BIT(TW_NIL)) {
        r->pos++;
        return Py_NewRef(Py_None);
    }
    if ((first | 1) == TW_MP_TRUE && plain & TW_BIT(TW_BOOL)) {
        r->pos++;
        return Py_NewRef(first == TW_MP_TRUE ? Py_True : Py_False);
    }
    tw_token token;
    if (first == TW_MP_FLOAT64 && plain & TW_BIT(TW_FLOAT)) {
        r->pos++;
        return tw_token_float(r, 8, &token) ? PyFloat_FromDouble(token.real) : decoder_fail(d);
    }
    if (first >= TW_MP_UINT8 && first <= TW_MP_UINT32 && plain & TW_BIT(TW_INT)) {
        size_t width = (size_t)1 << (first - TW_MP_UINT8);
        uint64_t word;
        memcpy(&word, r->pos + 1, sizeof word);
        r->pos += 1 + width;
        return PyLong_FromLong((long)(__builtin_bswap64(word) >> (64 - 8 * width)));
    }
    return decode_value(d, type);
}

#endif
