#include "codec/decoder.h"

#include "codec/check.h"
#include "codec/collisions.h"
#include "codec/decode_next.h"
#include "schema/schema.h"
#include "wire/datetime.h"

#define NUMBERS (TW_BIT(TW_BOOL) | TW_BIT(TW_INT) | TW_BIT(TW_FLOAT))

enum {
    STRETCH = 8, /* the items that are read one by one before looking for repeats again */
    FLOAT32_SIZE = 1 + sizeof(float),
};

PyObject *decode_name(decoder *d, const char *what)
{
    tw_token token;
    if (!tw_expect(&d->in, TW_STR, what, &token))
        return decoder_fail(d);
    return decoder_result(d, text_decode(&d->walk.core->texts, token.bytes));
}

/* Makes those of the next `count` items that are 32-bit floats, up to the first that is not, and
 * returns how many. An embedding has nothing else. */
static TW_NOINLINE size_t unpack_floats(const uint8_t *p, const uint8_t *end, PyObject **items,
                                        size_t count)
{
    const size_t room = (size_t)(end - p) / FLOAT32_SIZE, most = count < room ? count : room;
    size_t done = 0;
    for (; done < most && *p == TW_MP_FLOAT32; done++, p += FLOAT32_SIZE) {
        items[done] = new_float(load_float32(p + 1));
        if (TW_UNLIKELY(!items[done])) {
            PyErr_Clear(); /* it will come up again, and get its path */
            break;
        }
    }
    return done;
}

TW_INLINE bool fill_items(decoder *d, PyObject **items, size_t count, const tw_type *type)
{
    step s;
    if (!walk_enter(&d->walk, &s, NULL, count))
        return false;
    const uint8_t *at = d->in.pos;
    unsigned plain = type->plain;
    const bool may_be_floats = count >= STRETCH && plain & TW_BIT(TW_FLOAT);
    size_t i = may_be_floats ? unpack_floats(at, d->in.end, items, count) : 0;
    at += i * FLOAT32_SIZE;
    bool ok = true;
    while (ok && i < count) {
        size_t repeats = unpack_repeats(d, at, plain, items + i, count - i);
        at += repeats;
        i += repeats;
        for (size_t stop = count - i > STRETCH ? i + STRETCH : count; ok && i < stop; i++) {
            s.index = (Py_ssize_t)i;
            items[i] = decode_at(d, &at, type, plain);
            ok = items[i] != NULL;
        }
    }
    d->in.pos = at;
    walk_leave(&d->walk);
    return ok;
}

static PyObject *decode_list(decoder *d, const tw_type *item_type, size_t count)
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    if (list && count > 0 && !fill_items(d, PySequence_Fast_ITEMS(list), count, item_type))
        Py_CLEAR(list);
    return list;
}

PyObject *decode_items(decoder *d, tw_kind kind, const tw_type *item_type, size_t count)
{
    const bool is_set = kind == TW_KIND_SET || kind == TW_KIND_FROZENSET, was_in_key = d->in_key;
    d->in_key |= is_set && !d->native;
    PyObject *items = decode_list(d, item_type, count);
    d->in_key = was_in_key;
    if (items && is_set && !check_set_items(&d->walk, items))
        Py_CLEAR(items);
    if (items && kind != TW_KIND_LIST)
        Py_SETREF(items, decoder_result(d, kind == TW_KIND_TUPLE ? PyList_AsTuple(items)
                                           : kind == TW_KIND_SET ? PySet_New(items)
                                                                 : PyFrozenSet_New(items)));
    return items;
}

static PyObject *decode_fixed_tuple(decoder *d, const tw_type *type, size_t count)
{
    if (count != type->count)
        return walk_fail(&d->walk, "expected a tuple of %zu items, got %zu", type->count, count);
    step s;
    if (!walk_enter(&d->walk, &s, NULL, count))
        return NULL;
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (s.index = 0; tuple && (size_t)s.index < count; s.index++) {
        PyObject *item = decode_next(d, type->members[s.index].type);
        if (item)
            PyTuple_SET_ITEM(tuple, s.index, item);
        else
            Py_CLEAR(tuple);
    }
    walk_leave(&d->walk);
    return tuple;
}

/* Sets both of `pair`, or else leaves what it has read there for the caller to release. */
TW_INLINE bool decode_pair(decoder *d, step *s, const tw_type *keys, const tw_type *values,
                           PyObject *pair[2])
{
    d->in_key = !d->native;
    pair[0] = decode_next(d, keys);
    d->in_key = false; /* as it is in every dict */
    s->key = pair[0];
    pair[1] = pair[0] ? decode_next(d, values) : NULL;
    s->key = NULL;
    return pair[1] != NULL;
}

static bool add_pair(decoder *d, step *s, PyObject *dict, PyObject *const pair[2])
{
    s->key = pair[0];
    bool ok = PyDict_SetItem(dict, pair[0], pair[1]) == 0 || walk_fail_from_callback(&d->walk);
    s->key = NULL;
    return ok;
}

/* Many keys are all read, and checked, before any is stored. */
static TW_NOINLINE bool fill_large_dict(decoder *d, step *s, const tw_type *keys,
                                        const tw_type *values, PyObject *dict, size_t count)
{
    PyObject *list = PyList_New(2 * (Py_ssize_t)count);
    bool ok = list != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = decode_pair(d, s, keys, values, &PySequence_Fast_ITEMS(list)[2 * i]);
    ok = ok && check_dict_keys(&d->walk, list, 2);
    for (size_t i = 0; ok && i < count; i++)
        ok = add_pair(d, s, dict, &PySequence_Fast_ITEMS(list)[2 * i]);
    Py_XDECREF(list);
    return ok;
}

static PyObject *decode_dict(decoder *d, const tw_type *keys, const tw_type *values, size_t count)
{
    if (count == 0) /* and takes no level */
        return PyDict_New();
    step s;
    if (!walk_enter(&d->walk, &s, NULL, 2 * count))
        return NULL;
    PyObject *dict = PyDict_New();
    bool ok = dict && (count <= FEW_KEYS || fill_large_dict(d, &s, keys, values, dict, count));
    for (size_t i = 0; ok && count <= FEW_KEYS && i < count; i++) {
        PyObject *pair[2];
        ok = decode_pair(d, &s, keys, values, pair) && add_pair(d, &s, dict, pair);
        Py_XDECREF(pair[0]);
        Py_XDECREF(pair[1]);
    }
    walk_leave(&d->walk);
    if (!ok)
        Py_CLEAR(dict);
    return dict;
}

PyObject *decode_pickle(decoder *d)
{
    tw_token token;
    if (!tw_expect(&d->in, TW_BIN, "a pickle", &token))
        return decoder_fail(d);
    PyObject *path = walk_path(&d->walk);
    if (!path)
        return NULL;
    PyObject *value = PyObject_CallMethod(d->walk.core->callbacks, "open_pickle", "y#O",
                                          token.bytes.data, (Py_ssize_t)token.bytes.size, path);
    Py_DECREF(path);
    return decoder_result(d, value);
}

/* An array that opens with a tag: a record, one of several, or a stock frame's wrapper. */
static PyObject *decode_tagged(decoder *d, const tw_type *type, size_t count)
{
    tw_token tag;
    if (count == 0)
        return walk_fail(&d->walk, "an empty array has no tag");
    if (type->kind == TW_KIND_RECORD && skip_name(&d->in.pos, d->in.end, type->tag))
        return decode_fields(d, type, count - 1);
    if (!tw_expect(&d->in, TW_STR, "a tag", &tag))
        return decoder_fail(d);

    if (type->kind == TW_KIND_WRAPPED) {
        if (count == 2 && tw_span_is(tag.bytes, WRAPPER_TAG))
            return decode_pickle(d);
        return walk_fail(&d->walk, "expected a " WRAPPER_TAG ", got another array");
    }
    const tw_type *record = type->kind == TW_KIND_UNION ? tw_union_find_tag(type, tag.bytes) : type;
    if (record && tw_span_equal(record->tag, tag.bytes))
        return decode_fields(d, record, count - 1);

    PyObject *name = decoder_result(d, text_decode(&d->walk.core->texts, tag.bytes));
    if (name)
        walk_fail_mismatch(&d->walk, type, name);
    Py_XDECREF(name);
    return NULL;
}

static PyObject *decode_array(decoder *d, const tw_type *owner, size_t count)
{
    switch (owner->kind) {
    case TW_KIND_LIST:
        return decode_list(d, owner->members[0].type, count);
    case TW_KIND_TUPLE:
    case TW_KIND_SET:
    case TW_KIND_FROZENSET:
        return decode_items(d, owner->kind, owner->members[0].type, count);
    case TW_KIND_FIXED_TUPLE:
        return decode_fixed_tuple(d, owner, count);
    case TW_KIND_ARRAY:
        return decode_buffer(d, TW_BUFFER_ARRAY, NULL, count);
    case TW_KIND_TENSOR:
        return decode_buffer(d, TW_BUFFER_TENSOR, binding_of(owner), count);
    case TW_KIND_NDARRAY:
        return decode_buffer(d, TW_BUFFER_NDARRAY, binding_of(owner), count);
    case TW_KIND_RECORD:
        return owner->tag.size ? decode_tagged(d, owner, count) : decode_fields(d, owner, count);
    case TW_KIND_WRAPPED:
        return d->native ? decode_list(d, d->walk.core->any, count)
                         : decode_tagged(d, owner, count);
    default:
        return decode_tagged(d, owner, count);
    }
}

/* An extension as what it is, whatever its number means elsewhere. */
static TW_NOINLINE PyObject *make_extension(const tw_token *ext)
{
    PyObject *msgpack = PyImport_ImportModule("msgspec.msgpack");
    if (msgpack)
        Py_SETREF(msgpack, PyObject_CallMethod(msgpack, "Ext", "iy#", ext->ext_type,
                                               ext->bytes.data, (Py_ssize_t)ext->bytes.size));
    return msgpack;
}

static PyObject *decode_extension(decoder *d, const tw_token *token)
{
    if (tw_is_buffer_ext(token))
        return decode_buffer_ext(d, token);
    if (d->native)
        return walk_fail(&d->walk, "a native frame cannot hold extension %d here", token->ext_type);
    if (token->ext_type == TW_EXT_TIMESTAMP && !tw_is_timestamp(token->bytes))
        return make_extension(token); /* no datetime can hold it */
    d->met_extension = true;
    return decoder_result(d, PyObject_CallMethod(d->walk.core->callbacks, "open_extension", "iy#",
                                                 token->ext_type, token->bytes.data,
                                                 (Py_ssize_t)token->bytes.size));
}

/* A token's value by what the frame alone says. */
TW_INLINE PyObject *decode_untyped(decoder *d, const tw_token *token)
{
    codec_core *core = d->walk.core;
    /* clang-format off */
    switch (token->family) {
    case TW_NIL:   return Py_NewRef(Py_None);
    case TW_BOOL:  return PyBool_FromLong(token->boolean);
    case TW_INT:   return token->negative ? PyLong_FromLongLong(token->i) : PyLong_FromUnsignedLongLong(token->u);
    case TW_FLOAT: return PyFloat_FromDouble(token->real);
    case TW_STR:   return decoder_result(d, text_decode(&core->texts, token->bytes));
    case TW_BIN:   return bytes_of_span(token->bytes);
    case TW_ARRAY: return d->in_key ? decode_items(d, TW_KIND_TUPLE, core->any, token->count) : decode_list(d, core->any, token->count);
    case TW_MAP:   return decode_dict(d, core->any, core->any, token->count);
    default:       return decode_extension(d, token);
    }
    /* clang-format on */
}

/* Passes on, or steals, a value that did not come as its annotation says. */
static PyObject *gate(decoder *d, const tw_type *type, PyObject *value)
{
    if (!value || !d->gated || type->open)
        return value;
    if (!d->native) {
        /* SGLang's own decoder reads an integer as a float where one is declared. */
        if (PyLong_CheckExact(value) && type->owner[TW_FLOAT]) {
            Py_SETREF(value, PyNumber_Float(value));
            return value;
        }
        /* It refuses 5.0 for an int and 1 for a bool, which its senders do write. */
        bool is_number = PyLong_Check(value) || PyFloat_Check(value);
        if (!d->walk.core->strict && is_number && type->plain & NUMBERS)
            return value;
    }
    if (!check_value(&d->walk, type, value))
        Py_CLEAR(value);
    return value;
}

static bool is_value_of(const tw_choice *choice, const tw_token *token)
{
    const tw_token *value = &choice->value;
    return value->family == token->family &&
           (token->family == TW_INT ? value->u == token->u && value->negative == token->negative
                                    : tw_span_equal(value->bytes, token->bytes));
}

static PyObject *decode_member(decoder *d, const tw_type *type, const tw_token *token)
{
    if (type->match && !type->match->same)
        return decode_mapped_member(d, type, token);
    type = type->match ? type->match->ours : type;
    for (size_t i = 0; i < few_members(type); i++) {
        if (is_value_of(&type->choices[i], token))
            return Py_NewRef(type->choices[i].user);
    }
    PyObject *value = decode_untyped(d, token);
    if (value)
        Py_SETREF(value,
                  decoder_result(d, PyObject_CallOneArg(binding_of(type)->from_state, value)));
    return value;
}

static PyObject *decode_checked(decoder *d, const tw_type *type)
{
    PyObject *value = decode_value(d, tw_wire_type(type));
    if (value && d->gated && !check_narrowing(&d->walk, type, value))
        Py_CLEAR(value);
    return value;
}

/* Whether what the next value holds is no part of a key, though the value is. As in msgspec, that
 * is so for a list, a dict and a dataclass. */
static TW_NOINLINE bool ends_key(const decoder *d, const tw_type *type)
{
    const tw_family family = next_family(d);
    const tw_type *owner = type->owner[family];
    if (!owner)
        return family == TW_MAP;
    return owner->kind == TW_KIND_LIST || owner->kind == TW_KIND_DICT ||
           (owner->kind == TW_KIND_RECORD && binding_of(owner)->other_slots);
}

static PyObject *decode_outside_key(decoder *d, const tw_type *type)
{
    d->in_key = false;
    PyObject *value = decode_value(d, type);
    d->in_key = true;
    return value;
}

static TW_NOINLINE PyObject *decode_token(decoder *d, const tw_type *type)
{
    if (TW_UNLIKELY(d->in_key) && ends_key(d, type))
        return decode_outside_key(d, type);
    PyObject *foreign;
    if (TW_UNLIKELY(d->from_msgspec) && try_msgspec(d, type, &foreign))
        return foreign;
    if (TW_UNLIKELY(type->kind == TW_KIND_CHECKED))
        return decode_checked(d, type);
    tw_token token;
    if (TW_UNLIKELY(!tw_read(&d->in, &token)))
        return decoder_fail(d);
    const tw_type *owner = type->owner[token.family];
    if (token.family == TW_ARRAY) {
        if (d->native && tw_at_form(&d->in, token.count))
            return gate(d, type, decode_form(d, token.count));
        if (owner)
            return decode_array(d, owner, token.count);
    } else if (token.family == TW_MAP && owner) {
        return owner->kind == TW_KIND_RECORD
                   ? decode_named_fields(d, owner, token.count)
                   : decode_dict(d, owner->members[0].type, owner->members[1].type, token.count);
    }

    if (owner && owner->kind == TW_KIND_ENUM)
        return decode_member(d, owner, &token);
    const bool is_raw = token.family == TW_EXT && !d->native && tw_declares_extension(type, &token);
    PyObject *value = is_raw ? make_extension(&token) : decode_untyped(d, &token);
    return owner ? value : gate(d, type, value);
}

PyObject *decode_value(decoder *d, const tw_type *type)
{
    /* A record that opens as ours do. With no tag, only its first field could tell it from a form.
     */
    const tw_type *owner = type->owner[TW_ARRAY];
    if (owner && owner->kind == TW_KIND_RECORD && d->native && !owner->match) {
        const uint8_t *start = d->in.pos;
        const tw_span head = binding_of(owner)->head;
        if (head.size > 0 && skip_bytes(&d->in, head) &&
            (owner->tag.size > 0 || !tw_at_form(&d->in, owner->count)))
            return decode_fields(d, owner, owner->count);
        d->in.pos = start;
    }
    return decode_token(d, type);
}
