/* The encoder's inner loops. Most values in a message are nil, a flag, a number, a short string or
 * a few token ids. These pack such values into the room that the writer has, run no Python code
 * and cannot fail. They stop at any other value, which is for encode_value. */
#ifndef TW_EXT_CODEC_ENCODE_RUN_H
#define TW_EXT_CODEC_ENCODE_RUN_H

#include <float.h>
#include <math.h>

#include "codec/encoder.h"

enum {
    LONGEST_SHORT_LIST = 15, /* or map, whose head is one byte */
};

/* An int of one digit, read in place as CPython's own fast paths do. */
TW_INLINE bool is_compact_int(PyObject *value, int64_t *number)
{
    PyLongObject *integer = (PyLongObject *)value;
#if PY_VERSION_HEX >= 0x030c0000
    if (!PyUnstable_Long_IsCompact(integer))
        return false;
    *number = PyUnstable_Long_CompactValue(integer);
#else
    Py_ssize_t size = Py_SIZE(value);
    if (size < -1 || size > 1)
        return false;
    *number = size == 0 ? 0 : size * (int64_t)integer->ob_digit[0];
#endif
    return true;
}

TW_INLINE bool is_count(PyObject *value, uint32_t *count)
{
    int64_t number;
    if (!PyLong_CheckExact(value) || !is_compact_int(value, &number) || number < 0)
        return false;
    *count = (uint32_t)number;
    return true;
}

/* tw_pack_uint without branches, since the width of the next token id cannot be guessed. */
TW_INLINE uint8_t *pack_uint32(uint8_t *p, uint32_t value)
{
    unsigned wide = value >= TW_MP_FIXMAP, wider = value > UINT8_MAX, widest = value > UINT16_MAX;
    unsigned width = wide + wider + 2 * widest;
    uint32_t big_endian = __builtin_bswap32((uint32_t)((uint64_t)value << (32 - 8 * width)));
    *p = (uint8_t)(value ^ ((value ^ (TW_MP_UINT8 + wider + widest)) & -wide));
    memcpy(p + 1, &big_endian, sizeof big_endian);
    return p + 1 + width;
}

/* Logprobs and embeddings come from tensors of 32 bits or fewer, and lose nothing in that many. */
TW_INLINE uint8_t *pack_shortest_float(uint8_t *p, double value)
{
    if (!(fabs(value) <= FLT_MAX) || (float)value != value)
        return tw_pack_float(p, value);
    float narrow = (float)value;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    return tw_pack_head(p, TW_MP_FLOAT32, sizeof bits, bits);
}

/* Packs None, a bool, a small int or a float, if `plain` has its family. Else returns NULL. */
TW_INLINE uint8_t *pack_scalar(uint8_t *p, unsigned plain, PyObject *value)
{
    int64_t number;
    if (value == Py_None)
        return plain & TW_BIT(TW_NIL) ? tw_pack_byte(p, TW_MP_NIL) : NULL;
    if (PyLong_CheckExact(value))
        return plain & TW_BIT(TW_INT) && is_compact_int(value, &number) ? tw_pack_int(p, number)
                                                                        : NULL;
    if (PyBool_Check(value) && plain & TW_BIT(TW_BOOL))
        return tw_pack_byte(p, value == Py_True ? TW_MP_TRUE : TW_MP_FALSE);
    if (PyFloat_CheckExact(value) && plain & TW_BIT(TW_FLOAT))
        return tw_pack_float(p, PyFloat_AS_DOUBLE(value));
    return NULL;
}

/* A str whose UTF-8 is at hand: it is ASCII, or Python has kept that from an earlier use. */
TW_INLINE bool has_utf8(PyObject *value, tw_span *text)
{
    if (!PyUnicode_CheckExact(value))
        return false;
    const PyCompactUnicodeObject *wide = (PyCompactUnicodeObject *)value;
    if (TW_LIKELY(PyUnicode_IS_COMPACT_ASCII(value)))
        *text = (tw_span){ascii_data(value), (size_t)PyUnicode_GET_LENGTH(value)};
    else
        *text = (tw_span){(const uint8_t *)wide->utf8, (size_t)wide->utf8_length};
    return text->data != NULL;
}

/* Some items of a list, and where they go. There is room for a head for each of them, and `spare`
 * bytes more. */
typedef struct run {
    PyObject *const *item, *const *end;
    uint8_t *p;
    size_t spare;
    bool shares_all; /* that is large: see is_shareable */
} run;

/* With one byte just packed for the current item: packs it again while the item repeats. */
TW_INLINE void pack_repeats(run *r)
{
    enum {
        STRIDE = 8
    };
    uintptr_t value = (uintptr_t)*r->item++;
    uint64_t bytes = r->p[-1] * UINT64_C(0x0101010101010101);
    while (r->end - r->item >= STRIDE) {
        uintptr_t differences = 0;
        for (int i = 0; i < STRIDE; i++)
            differences |= (uintptr_t)r->item[i] ^ value;
        if (differences)
            break;
        memcpy(r->p, &bytes, STRIDE);
        r->p += STRIDE;
        r->item += STRIDE;
    }
    for (; r->item < r->end && (uintptr_t)*r->item == value; r->item++)
        r->p = tw_pack_byte(r->p, bytes);
}

TW_INLINE void pack_counts(run *r)
{
    for (uint32_t count; r->item < r->end && is_count(*r->item, &count); r->item++)
        r->p = pack_uint32(r->p, count);
}

TW_INLINE void pack_floats(run *r, bool shortest)
{
    for (; r->item < r->end && PyFloat_CheckExact(*r->item); r->item++) {
        double value = PyFloat_AS_DOUBLE(*r->item);
        r->p = shortest ? pack_shortest_float(r->p, value) : tw_pack_float(r->p, value);
    }
}

/* Takes room for contents from what is spare. They are short enough for any length of msgpack. */
TW_INLINE bool take_room(run *r, size_t size)
{
    if (size > r->spare || size > UINT32_MAX)
        return false;
    r->spare -= size;
    return true;
}

TW_INLINE void pack_texts(run *r)
{
    for (tw_span text;
         r->item < r->end && has_utf8(*r->item, &text) &&
         (text.size < SHORTEST_SHARED || (Py_REFCNT(*r->item) == 1 && !r->shares_all)) &&
         take_room(r, text.size);
         r->item++)
        r->p = copy_bytes(tw_pack_length(r->p, TW_STR, (uint32_t)text.size), text);
}

/* Packs a short list if it is all scalars, such as a row's logprobs. Else returns NULL. */
TW_INLINE uint8_t *pack_short_list(uint8_t *p, unsigned plain, PyObject *list, bool shortest)
{
    p = tw_pack_byte(p, TW_MP_FIXARRAY + (size_t)Py_SIZE(list));
    for (Py_ssize_t i = 0; p && i < Py_SIZE(list); i++) {
        PyObject *item = PyList_GET_ITEM(list, i);
        uint32_t count;
        if (plain & TW_BIT(TW_INT) && is_count(item, &count))
            p = pack_uint32(p, count);
        else if (shortest && plain & TW_BIT(TW_FLOAT) && PyFloat_CheckExact(item))
            p = pack_shortest_float(p, PyFloat_AS_DOUBLE(item));
        else
            p = pack_scalar(p, plain, item);
    }
    return p;
}

TW_INLINE void pack_short_lists(encoder *e, run *r, unsigned plain)
{
    for (; r->item < r->end && PyList_CheckExact(*r->item); r->item++) {
        size_t count = (size_t)Py_SIZE(*r->item);
        bool fits = count <= LONGEST_SHORT_LIST && take_room(r, count * TW_MAX_HEAD);
        uint8_t *end = fits ? pack_short_list(r->p, plain, *r->item, !e->stock) : NULL;
        if (!end)
            break;
        r->p = end;
        walk_pass(&e->walk, (extent){count, count > 0});
    }
}

/* In the tuple dialect, whose heads come to eight bytes at most. */
TW_INLINE void pack_token_arrays(run *r, const token_arrays *arrays)
{
    for (tw_span ids;
         r->item < r->end && token_array_data(arrays, *r->item, &ids) && Py_REFCNT(*r->item) == 1 &&
         (ids.size < SHORTEST_SHARED || !r->shares_all) && take_room(r, ids.size);
         r->item++) {
        r->p = tw_pack_head(r->p, TW_MP_FIXARRAY + 2, 2, (TW_MP_FIXSTR + 1) << 8 | 'q');
        r->p = copy_bytes(tw_pack_length(r->p, TW_BIN, (uint32_t)ids.size), ids);
    }
}

/* Packs None, a bool or a small int, and what is like it after it. */
TW_INLINE void pack_small_scalars(run *r, unsigned plain)
{
    PyObject *first = *r->item;
    uint8_t *start = r->p, *end = pack_scalar(start, plain, first);
    if (!end)
        return;
    r->p = end;
    if (end == start + 1)
        pack_repeats(r);
    else
        r->item++;
    if (PyLong_CheckExact(first))
        pack_counts(r);
}

/* Packs items of one kind. It has not moved if the first is not for these loops. */
TW_INLINE void pack_alike(encoder *e, run *r, const tw_type *type)
{
    PyObject *first = *r->item;
    const tw_type *owner = type->owner[TW_ARRAY];
    tw_span text;
    if (PyFloat_CheckExact(first) && type->plain & TW_BIT(TW_FLOAT)) {
        pack_floats(r, !e->stock);
    } else if (has_utf8(first, &text) && type->plain & TW_BIT(TW_STR)) {
        if (text.size > 0) {
            pack_texts(r);
        } else {
            r->p = tw_pack_byte(r->p, TW_MP_FIXSTR);
            pack_repeats(r);
        }
    } else if (PyList_CheckExact(first)) {
        if (owner && owner->kind == TW_KIND_LIST && walk_has_room(&e->walk, 1))
            pack_short_lists(e, r, owner->members[0].type->plain);
    } else if (Py_IS_TYPE(first, e->walk.core->token_arrays.cls)) {
        if (owner && owner->kind == TW_KIND_ARRAY && !e->stock)
            pack_token_arrays(r, &e->walk.core->token_arrays);
    } else {
        pack_small_scalars(r, type->plain);
    }
}

/* Writes the items from `index` on, and returns the index of the first that it has not written. */
TW_INLINE Py_ssize_t write_run(encoder *e, const tw_type *type, PyObject *const *items,
                               Py_ssize_t index, Py_ssize_t count)
{
    size_t room = (size_t)(e->out.end - e->out.pos), wanted = (size_t)(count - index);
    size_t taken = wanted * TW_MAX_HEAD <= room ? wanted : room / TW_MAX_HEAD / 2;
    run r = {items + index, items + index + taken, e->out.pos, room - taken * TW_MAX_HEAD,
             e->walk.core->describes};
    for (PyObject *const *before = NULL; r.item < r.end && r.item != before;) {
        before = r.item;
        pack_alike(e, &r, type);
    }
    e->out.pos = r.p;
    return r.item - items;
}

/* The rest is for the fields of a record that are all slots. Each returns the new end, or NULL.
 * There is room for a head at `p`, and `*spare` bytes more. */

TW_INLINE uint8_t *pack_with_spare(uint8_t *p, size_t *spare, tw_span bytes)
{
    if (bytes.size > *spare)
        return NULL;
    *spare -= bytes.size;
    return copy_bytes(p, bytes);
}

TW_INLINE uint8_t *pack_simple(uint8_t *p, size_t *spare, unsigned plain, PyObject *value)
{
    tw_span text;
    if (PyBytes_CheckExact(value) && plain & TW_BIT(TW_BIN) && Py_SIZE(value) < SHORTEST_SHARED)
        return pack_with_spare(tw_pack_length(p, TW_BIN, (uint32_t)Py_SIZE(value)), spare,
                               span_of_bytes(value));
    if (!has_utf8(value, &text))
        return pack_scalar(p, plain, value);
    return plain & TW_BIT(TW_STR) && text.size < SHORTEST_SHARED
               ? pack_with_spare(tw_pack_length(p, TW_STR, (uint32_t)text.size), spare, text)
               : NULL;
}

TW_INLINE uint8_t *pack_field(uint8_t *p, size_t *spare, const field_slot *slot, PyObject *value)
{
    if (TW_LIKELY(value == Py_None && slot->plain & TW_BIT(TW_NIL)))
        return tw_pack_byte(p, TW_MP_NIL);
    uint8_t *next = value ? pack_simple(p, spare, slot->plain, value) : NULL;
    for (const constant *c = slot->constants; !next && c && c->value; c++)
        next = c->value == value ? pack_with_spare(p, spare, c->bytes) : NULL;
    return next;
}

/* Packs fields from `index` on, and returns the index of the first that it has not. */
TW_INLINE size_t pack_fields(uint8_t **at, const uint8_t *end, const binding *b, PyObject *record,
                             size_t index, size_t count, bool with_names)
{
    uint8_t *p = *at;
    const size_t heads = (count - index) * (with_names ? 2 : 1) * TW_MAX_HEAD;
    if ((size_t)(end - p) < heads)
        return index;
    size_t spare = (size_t)(end - p) - heads;
    for (const field_slot *slot = &b->slots[index]; index < count; index++, slot++) {
        PyObject *value = *slot_at(record, slot);
        uint8_t *next = p;
        if (with_names) {
            const tw_span name = b->record->members[index].name;
            next = pack_with_spare(tw_pack_length(p, TW_STR, (uint32_t)name.size), &spare, name);
        }
        next = next ? pack_field(next, &spare, slot, value) : NULL;
        if (!next)
            break;
        p = next;
    }
    *at = p;
    return index;
}

#endif
