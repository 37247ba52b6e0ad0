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

/* A count of one, two or four bytes. With room to spare, its width need not be guessed. */
TW_INLINE uint64_t load_count(const uint8_t *p, const uint8_t *end, size_t width)
{
    if (TW_LIKELY(end - p >= 4))
        return __builtin_bswap32((uint32_t)load_word(p, 4)) >> (32 - 8 * width);
    return width == 1 ? *p : (uint64_t)p[0] << 8 | p[1];
}

/* The value at `p`, which is before `end`, with `*next` set to its end. Or NULL, which can come
 * with an exception only if `*next` has been set. */
TW_INLINE PyObject *unpack_wide(codec_core *core, const uint8_t *p, const uint8_t *end,
                                unsigned plain, const uint8_t **next)
{
    const unsigned first = *p++;
    const size_t left = (size_t)(end - p);
    if (first >= TW_MP_UINT8 && first <= TW_MP_UINT32) {
        const size_t width = (size_t)1 << (first - TW_MP_UINT8);
        if (!(plain & TW_BIT(TW_INT)) || left < width)
            return NULL;
        *next = p + width;
        return new_count(core, load_count(p, end, width));
    }
    if (first >= TW_MP_INT8 && first <= TW_MP_INT32) {
        const size_t width = (size_t)1 << (first - TW_MP_INT8);
        if (!(plain & TW_BIT(TW_INT)) || left < width)
            return NULL;
        const int64_t sign = (int64_t)1 << (8 * width - 1);
        *next = p + width;
        return PyLong_FromLong(((int64_t)load_count(p, end, width) ^ sign) - sign);
    }
    if (first == TW_MP_FLOAT32 && plain & TW_BIT(TW_FLOAT) && left >= sizeof(float)) {
        *next = p + sizeof(float);
        return new_float(load_float32(p));
    }
    if (first == TW_MP_FLOAT64 && plain & TW_BIT(TW_FLOAT) && left >= sizeof(double)) {
        *next = p + sizeof(double);
        return new_float(load_float64(p));
    }
    if (first == TW_MP_BIN8 && plain & TW_BIT(TW_BIN) && left > 0 && left > *p) {
        *next = p + 1 + *p;
        return bytes_of_span((tw_span){p + 1, *p});
    }
    if (!(plain & TW_BIT(TW_STR)))
        return NULL;
    tw_span text;
    if (first == TW_MP_STR8 && left > 0)
        text = (tw_span){p + 1, *p};
    else if (first >= TW_MP_FIXSTR && first < TW_MP_NIL)
        text = (tw_span){p, first - TW_MP_FIXSTR};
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
    if ((size_t)(end - p) <= sizeof head)
        return NULL;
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
    if (TW_LIKELY(p < end)) {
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

/* Passes over the next bytes if they are these. */
TW_INLINE bool skip_bytes(tw_reader *r, tw_span bytes)
{
    if (tw_reader_left(r) < bytes.size || !same_bytes(r->pos, bytes))
        return false;
    r->pos += bytes.size;
    return true;
}

/* Passes over the next value if it is this short string, as a field's name mostly is. */
TW_INLINE bool skip_name(const uint8_t **at, const uint8_t *end, tw_span name)
{
    if (name.size >= TW_MP_NIL - TW_MP_FIXSTR || (size_t)(end - *at) <= name.size ||
        **at != TW_MP_FIXSTR + name.size || !same_bytes(*at + 1, name))
        return false;
    *at += 1 + name.size;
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

/* The rest is for the fields of a record that are all slots. Each passes over a value and returns
 * it, or returns NULL with no exception and leaves `*at` as it is. */

TW_INLINE PyObject *unpack_simple(codec_core *core, const uint8_t **at, const uint8_t *end,
                                  unsigned plain)
{
    if (TW_LIKELY(*at < end && plain & core->one_byte_families[**at]))
        return Py_NewRef(core->one_byte_values[*(*at)++]);
    const uint8_t *next = NULL;
    PyObject *value = *at < end ? unpack_wide(core, *at, end, plain, &next) : NULL;
    if (value)
        *at = next;
    else if (next)
        PyErr_Clear(); /* it will come up again, and get its path */
    return value;
}

TW_INLINE PyObject *unpack_constant(const uint8_t **at, const uint8_t *end, const constant *c)
{
    for (; c && c->value; c++) {
        if ((size_t)(end - *at) >= c->bytes.size && **at == *c->bytes.data &&
            same_bytes(*at, c->bytes)) {
            *at += c->bytes.size;
            return Py_NewRef(c->value);
        }
    }
    return NULL;
}

/* Sets empty slots from `index` on, and returns the index of the first that it has not. */
TW_INLINE size_t unpack_fields(codec_core *core, const uint8_t **at, const uint8_t *end,
                               const binding *b, PyObject *record, size_t index, size_t count,
                               bool with_names)
{
    const uint8_t *p = *at, *done = p;
    for (const field_slot *slot = &b->slots[index]; index < count; index++, slot++) {
        if (with_names && !skip_name(&p, end, b->record->members[index].name))
            break;
        PyObject *value = unpack_simple(core, &p, end, slot->plain);
        if (!value)
            value = unpack_constant(&p, end, slot->constants);
        if (!value)
            break;
        *slot_at(record, slot) = value;
        done = p;
    }
    *at = done;
    return index;
}

#endif
