#include "codec/small.h"

#include "codec/decode_next.h"
#include "codec/encode_run.h"

enum {
    MOST_BYTES = 2048,
    MOST_LEVELS = 4,
    PAUSE = 32, /* messages of a class that are not tried, after one that was not small */
};

TW_INLINE bool is_worth_trying(const codec_core *core, uint8_t *pause)
{
    if (TW_LIKELY(*pause == 0))
        return core->limits.max_frame >= MOST_BYTES && core->limits.max_depth >= MOST_LEVELS;
    --*pause;
    return false;
}

/* A Struct that runs no code of its own, even if it is dropped half made. */
TW_INLINE bool is_inert(const binding *b)
{
    return b->slots && !b->to_state && !b->post_init && !b->cls->tp_finalize;
}

/* The binding of a record that owns a family here, if it opens with bytes that we know. */
TW_INLINE const binding *inert_owner(const tw_type *type, tw_family family)
{
    const tw_type *record = type->owner[family];
    if (!record || record->kind != TW_KIND_RECORD || !is_inert(binding_of(record)))
        return NULL;
    const bool has_head = family == TW_MAP
                              ? record->tag.size == 0 && record->count <= LONGEST_SHORT_LIST
                              : binding_of(record)->head.size > 0;
    return has_head ? binding_of(record) : NULL;
}

/* The type of a list's items, or of a dict's keys or values; NULL if it cannot stand here. */
TW_INLINE const tw_type *member_of(const tw_type *type, tw_kind kind, size_t index)
{
    const tw_type *owner = type->owner[kind == TW_KIND_DICT ? TW_MAP : TW_ARRAY];
    if (owner && owner->kind == kind)
        return owner->members[index].type;
    return type->kind == TW_KIND_ANY ? type : NULL;
}

/* Encoding. These return the new end, or NULL. */

static uint8_t *pack_container(uint8_t *p, const uint8_t *end, const tw_type *type, PyObject *value,
                               unsigned levels);

TW_INLINE uint8_t *pack_record(uint8_t *p, const uint8_t *end, const binding *b, PyObject *record,
                               bool with_names, unsigned levels)
{
    const size_t count = b->record->count;
    for (size_t i = 0; p && (i = pack_fields(&p, end, b, record, i, count, with_names)) < count;
         i++) {
        const tw_member *field = &b->record->members[i];
        PyObject *value = *slot_at(record, &b->slots[i]);
        if (!value || end - p < TW_MAX_HEAD)
            return NULL;
        size_t spare = (size_t)(end - p) - TW_MAX_HEAD;
        if (with_names)
            p = pack_with_spare(tw_pack_length(p, TW_STR, (uint32_t)field->name.size), &spare,
                                field->name);
        p = p ? pack_container(p, end, field->type, value, levels - 1) : NULL;
    }
    return p;
}

TW_INLINE uint8_t *pack_item(uint8_t *p, const uint8_t *end, const tw_type *type, PyObject *item,
                             bool in_list, unsigned levels)
{
    if (!p || end - p < TW_MAX_HEAD)
        return NULL;
    size_t spare = (size_t)(end - p) - TW_MAX_HEAD;
    uint8_t *next = in_list && PyFloat_CheckExact(item) && type->plain & TW_BIT(TW_FLOAT)
                        ? pack_shortest_float(p, PyFloat_AS_DOUBLE(item))
                        : pack_simple(p, &spare, type->plain, item);
    return next ? next : pack_container(p, end, type, item, levels - 1);
}

TW_INLINE uint8_t *pack_list(uint8_t *p, const uint8_t *end, const tw_type *type, PyObject *list,
                             unsigned levels)
{
    const tw_type *items = member_of(type, TW_KIND_LIST, 0);
    if (!items || PyList_GET_SIZE(list) > LONGEST_SHORT_LIST)
        return NULL;
    p = tw_pack_byte(p, TW_MP_FIXARRAY + (size_t)PyList_GET_SIZE(list));
    for (Py_ssize_t i = 0; p && i < PyList_GET_SIZE(list); i++)
        p = pack_item(p, end, items, PyList_GET_ITEM(list, i), true, levels);
    return p;
}

static uint8_t *pack_dict(uint8_t *p, const uint8_t *end, const tw_type *type, PyObject *dict,
                          unsigned levels)
{
    const tw_type *keys = member_of(type, TW_KIND_DICT, 0),
                  *values = member_of(type, TW_KIND_DICT, 1);
    Py_ssize_t left = PyDict_GET_SIZE(dict), position = 0;
    if (!keys || !values || left > LONGEST_SHORT_LIST)
        return NULL;
    p = tw_pack_byte(p, TW_MP_FIXMAP + (size_t)left);
    for (PyObject *key, *value; p && left > 0 && PyDict_Next(dict, &position, &key, &value); left--)
        p = pack_item(pack_item(p, end, keys, key, false, 1), end, values, value, false, levels);
    return p;
}

static uint8_t *pack_container(uint8_t *p, const uint8_t *end, const tw_type *type, PyObject *value,
                               unsigned levels)
{
    const bool may_be_shared = type->kind == TW_KIND_ANY && Py_REFCNT(value) > 1;
    if (levels == 0 || p >= end || may_be_shared)
        return NULL;
    if (PyList_CheckExact(value))
        return pack_list(p, end, type, value, levels);
    if (PyDict_CheckExact(value))
        return pack_dict(p, end, type, value, levels);
    const binding *b = inert_owner(type, TW_ARRAY);
    if (b && Py_IS_TYPE(value, b->cls) && b->head.size <= (size_t)(end - p))
        return pack_record(copy_bytes(p, b->head), end, b, value, false, levels);
    b = inert_owner(type, TW_MAP);
    if (b && Py_IS_TYPE(value, b->cls))
        return pack_record(tw_pack_byte(p, TW_MP_FIXMAP + b->record->count), end, b, value, true,
                           levels);
    return NULL;
}

PyObject *encode_small(codec_core *core, PyObject *value)
{
    binding *b = *core_recent_class(core, Py_TYPE(value));
    if (!b || b->cls != Py_TYPE(value) || !b->root || !b->slots || b->to_state ||
        core->write_stock || b->prefix.size == 0 || b->prefix.size > MOST_BYTES ||
        !is_worth_trying(core, &b->pause))
        return NULL;
    uint8_t frame[MOST_BYTES];
    const uint8_t *end = pack_record(copy_bytes(frame, b->prefix), frame + sizeof frame, b, value,
                                     false, MOST_LEVELS);
    PyObject *bytes = end ? new_bytes((tw_span){frame, (size_t)(end - frame)}) : NULL;
    if (TW_UNLIKELY(!bytes)) {
        PyErr_Clear();
        b->pause = PAUSE;
    }
    return bytes;
}

/* Decoding. These return a new reference, or NULL and perhaps an exception. */

typedef struct input {
    codec_core *core;
    const uint8_t *pos, *end;
} input;

static PyObject *unpack_container(input *in, const tw_type *type, unsigned levels);

TW_INLINE PyObject *unpack_record(input *in, const binding *b, bool with_names, unsigned levels)
{
    const size_t count = b->record->count;
    PyObject *record = b->cls->tp_alloc(b->cls, 0);
    for (size_t i = 0; record && (i = unpack_fields(in->core, &in->pos, in->end, b, record, i,
                                                    count, with_names)) < count;
         i++) {
        const tw_member *field = &b->record->members[i];
        PyObject *value = !with_names || skip_name(&in->pos, in->end, field->name)
                              ? unpack_container(in, field->type, levels - 1)
                              : NULL;
        if (!init_field(b, record, i, value))
            Py_CLEAR(record);
    }
    return record;
}

TW_INLINE PyObject *unpack_item(input *in, const tw_type *type, unsigned levels)
{
    PyObject *item = unpack_simple(in->core, &in->pos, in->end, type->plain);
    return item ? item : unpack_container(in, type, levels - 1);
}

TW_INLINE PyObject *unpack_list(input *in, const tw_type *items, unsigned levels)
{
    const Py_ssize_t count = *in->pos++ - TW_MP_FIXARRAY;
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *item = unpack_item(in, items, levels);
        if (item)
            PyList_SET_ITEM(list, i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *unpack_dict(input *in, const tw_type *keys, const tw_type *values, unsigned levels)
{
    PyObject *dict = PyDict_New();
    for (int left = *in->pos++ - TW_MP_FIXMAP; dict && left > 0; left--) {
        PyObject *key = unpack_simple(in->core, &in->pos, in->end, keys->plain);
        PyObject *value = key ? unpack_item(in, values, levels) : NULL;
        if (!value || PyDict_SetItem(dict, key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return dict;
}

/* A form is never taken for a list or a record, since its marker is no item and no field. */
static PyObject *unpack_container(input *in, const tw_type *type, unsigned levels)
{
    if (levels == 0 || in->pos == in->end)
        return NULL;
    const tw_type *items = member_of(type, TW_KIND_LIST, 0),
                  *keys = member_of(type, TW_KIND_DICT, 0);
    if (*in->pos >> 4 == TW_MP_FIXARRAY >> 4 && items)
        return unpack_list(in, items, levels);
    if (*in->pos >> 4 == TW_MP_FIXMAP >> 4 && keys)
        return unpack_dict(in, keys, member_of(type, TW_KIND_DICT, 1), levels);
    const binding *b = inert_owner(type, TW_ARRAY);
    if (b && b->head.size <= (size_t)(in->end - in->pos) && same_bytes(in->pos, b->head)) {
        in->pos += b->head.size;
        return unpack_record(in, b, false, levels);
    }
    b = inert_owner(type, TW_MAP);
    if (!b || *in->pos != TW_MP_FIXMAP + b->record->count)
        return NULL;
    in->pos++;
    return unpack_record(in, b, true, levels);
}

PyObject *decode_small(codec_core *core, known_prefix *known, tw_span frame)
{
    const binding *b = binding_of(known->type);
    if (frame.size > MOST_BYTES || known->type->match || !is_inert(b) ||
        !is_worth_trying(core, &known->pause))
        return NULL;
    input in = {core, frame.data + PyBytes_GET_SIZE(known->bytes), frame.data + frame.size};
    PyObject *record = unpack_record(&in, b, false, MOST_LEVELS);
    if (TW_LIKELY(record && in.pos == in.end))
        return record;
    PyErr_Clear();
    Py_XDECREF(record);
    known->pause = PAUSE;
    return NULL;
}
