/* The decoder's inner loops. Most values in a message are nil, a flag, a number, a short string or
 * a few token ids. These make such a value if it is whole and is what its type declares. Anything
 * else, and every error, they leave to decode_value. */
#ifndef TW_EXT_CODEC_DECODE_NEXT_H
#define TW_EXT_CODEC_DECODE_NEXT_H

#include "codec/decoder.h"

/* Where an object's header is only its count and its type, a float is made without the further
 * calls that PyFloat_FromDouble spends on them. */
#if PY_VERSION_HEX < 0x030d0000 && !defined(Py_REF_DEBUG)
TW_INLINE PyObject *new_float(double value)
{
    PyFloatObject *real = PyObject_Malloc(sizeof *real);
    if (real)
        *real = (PyFloatObject){{.ob_refcnt = 1, .ob_type = &PyFloat_Type}, value};
    return (PyObject *)real;
}
#else
#define new_float PyFloat_FromDouble
#endif

TW_INLINE PyObject *new_count(const codec_core *core, uint64_t value)
{
    return value < TW_COUNT(core->counts) ? Py_NewRef(core->counts[value])
                                          : PyLong_FromLong((long)value);
}

/* The value at `p`, where TW_MAX_HEAD bytes can be read, with `*next` set to its end. Or NULL,
 * which can come with an exception only if `*next` has been set. */
TW_INLINE PyObject *unpack_wide(codec_core *core, const uint8_t *p, const uint8_t *end,
                                unsigned plain, const uint8_t **next)
{
    unsigned first = *p;
    if (first >= TW_MP_UINT8 && first <= TW_MP_UINT32) {
        size_t width = (size_t)1 << (first - TW_MP_UINT8);
        *next = p + 1 + width;
        return plain & TW_BIT(TW_INT)
                   ? new_count(core, __builtin_bswap64(load_word(p + 1, 8)) >> (64 - 8 * width))
                   : NULL;
    }
    if (first == TW_MP_FLOAT32) {
        *next = p + 1 + sizeof(float);
        return plain & TW_BIT(TW_FLOAT) ? new_float(load_float32(p + 1)) : NULL;
    }
    if (first == TW_MP_FLOAT64) {
        *next = p + 1 + sizeof(double);
        return plain & TW_BIT(TW_FLOAT) ? new_float(load_float64(p + 1)) : NULL;
    }
    if (!(plain & TW_BIT(TW_STR)))
        return NULL;
    tw_span text;
    if (first == TW_MP_STR8)
        text = (tw_span){p + 2, p[1]};
    else if (first >= TW_MP_FIXSTR && first < TW_MP_NIL)
        text = (tw_span){p + 1, first - TW_MP_FIXSTR};
    else
        return NULL;
    if (text.size > (size_t)(end - text.data))
        return NULL;
    *next = text.data + text.size;
    return text_decode(&core->texts, text);
}

/* The same for a few token ids in the tuple dialect. */
TW_INLINE PyObject *unpack_token_array(const token_arrays *arrays, const uint8_t *p,
                                       const uint8_t *end, const uint8_t **next)
{
    static const uint8_t head[] = {TW_MP_FIXARRAY + 2, TW_MP_FIXSTR + 1, 'q', TW_MP_BIN8};
    tw_span ids = {p + sizeof head + 1, p[sizeof head]};
    if (memcmp(p, head, sizeof head) != 0 || ids.size % sizeof(int64_t) != 0 ||
        ids.size > (size_t)(end - ids.data) || !arrays->cls)
        return NULL;
    *next = ids.data + ids.size;
    return token_array_new(arrays, ids);
}

/* The same for those or an empty list, where `owner` says what arrays are. */
TW_INLINE PyObject *unpack_array(const codec_core *core, const uint8_t *p, const uint8_t *end,
                                 const tw_type *owner, const uint8_t **next)
{
    if (owner && owner->kind == TW_KIND_ARRAY)
        return unpack_token_array(&core->token_arrays, p, end, next);
    if (*p != TW_MP_FIXARRAY || !owner || owner->kind != TW_KIND_LIST)
        return NULL;
    *next = p + 1;
    return PyList_New(0);
}

/* decode_value for a loop that keeps its position in `*at`, which can live in a register. The loop
 * stores it in the reader when it ends. `plain` is that of `type`. */
TW_INLINE PyObject *decode_at(decoder *d, const uint8_t **at, const tw_type *type, unsigned plain)
{
    codec_core *core = d->walk.core;
    const uint8_t *p = *at, *end = d->in.end;
    if (TW_LIKELY(p < end && plain & core->one_byte_families[*p])) {
        *at = p + 1;
        return Py_NewRef(core->one_byte_values[*p]);
    }
    if (TW_LIKELY(end - p >= TW_MAX_HEAD)) {
        *at = NULL;
        PyObject *value = *p >> 4 == TW_MP_FIXARRAY >> 4
                              ? unpack_array(core, p, end, type->owner[TW_ARRAY], at)
                              : unpack_wide(core, p, end, plain, at);
        if (TW_LIKELY(value))
            return value;
        if (*at)
            PyErr_Clear(); /* it will come up again, and get its path */
    }
    d->in.pos = p;
    PyObject *value = decode_value(d, type);
    *at = d->in.pos;
    return value;
}

TW_INLINE PyObject *decode_next(decoder *d, const tw_type *type)
{
    const uint8_t *at = d->in.pos;
    PyObject *value = decode_at(d, &at, type, type->plain);
    d->in.pos = at;
    return value;
}

/* Passes over the next value if it is this short string, as a field's name mostly is. */
TW_INLINE bool skip_name(tw_reader *r, tw_span name)
{
    if (name.size >= TW_MP_NIL - TW_MP_FIXSTR || tw_reader_left(r) <= name.size ||
        *r->pos != TW_MP_FIXSTR + name.size || !same_bytes(r->pos + 1, name))
        return false;
    r->pos += 1 + name.size;
    return true;
}

/* If eight or more of the next `count` items are one and the same byte, makes those in multiples of
 * eight and returns how many. A batch has whole columns of nil, of a flag or of 0. */
TW_INLINE size_t unpack_repeats(const decoder *d, const uint8_t *p, unsigned plain,
                                PyObject **items, size_t count)
{
    enum {
        STRIDE = 8
    };
    const codec_core *core = d->walk.core;
    if (count < STRIDE || (size_t)(d->in.end - p) < count || !(plain & core->one_byte_families[*p]))
        return 0;
    PyObject *value = core->one_byte_values[*p];
    uint64_t bytes = *p * UINT64_C(0x0101010101010101);
    size_t done = 0;
    for (; count - done >= STRIDE && load_word(p + done, STRIDE) == bytes; done += STRIDE) {
        for (size_t i = 0; i < STRIDE; i++)
            items[done + i] = value;
    }
    Py_SET_REFCNT(value, Py_REFCNT(value) + (Py_ssize_t)done);
    return done;
}

/* Sets the empty slots of a record from `index` on, while their values are one byte each. Returns
 * the index of the first other field. */
TW_INLINE size_t unpack_field_run(decoder *d, const binding *b, PyObject *record, size_t index,
                                  size_t count)
{
    const codec_core *core = d->walk.core;
    const field_slot *slots = b->slots;
    const uint8_t *p = d->in.pos;
    if (tw_reader_left(&d->in) < count - index)
        return index;
    for (; index < count && slots[index].plain & core->one_byte_families[*p]; index++)
        *slot_at(record, &slots[index]) = Py_NewRef(core->one_byte_values[*p++]);
    d->in.pos = p;
    return index;
}

#endif
