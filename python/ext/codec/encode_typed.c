#include "codec/encoder.h"

#include "base/expanded_size.h"
#include "codec/check.h"
#include "codec/collisions.h"
#include "codec/encode_run.h"

#define ALLOWS(type, family) ((type)->plain & TW_BIT(family))

TW_INLINE bool write_scalar(encoder *e, const tw_type *type, PyObject *value)
{
    uint8_t *end =
        tw_reserve(&e->out, TW_MAX_HEAD) ? pack_scalar(e->out.pos, type->plain, value) : NULL;
    if (end)
        e->out.pos = end;
    return end != NULL;
}

bool changed_size(PyObject *container)
{
    return PyErr_Format(PyExc_RuntimeError, "a %s changed size while it was being encoded",
                        Py_TYPE(container)->tp_name);
}

bool encode_items(encoder *e, const tw_type *item_type, PyObject *list_or_tuple)
{
    Py_ssize_t count = Py_SIZE(list_or_tuple);
    if (count == 0)
        return true;
    step s;
    if (!encoder_enter(e, &s, NULL, (size_t)count))
        return false;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject **items = PySequence_Fast_ITEMS(list_or_tuple); /* a callback may move them */
        if (item_type->kind != TW_KIND_RECORD)
            i = write_run(e, item_type, items, i, count);
        if (i == count)
            break;
        s.index = i;
        PyObject *item = Py_NewRef(items[i]);
        ok = encode_value(e, item_type, item);
        Py_DECREF(item);
        if (ok && Py_SIZE(list_or_tuple) != count)
            ok = changed_size(list_or_tuple);
    }
    walk_leave(&e->walk);
    return ok;
}

static TW_NOINLINE bool check_keys_of(const encoder *e, PyObject *dict)
{
    PyObject *keys = PyDict_Keys(dict);
    bool ok = keys && check_dict_keys(&e->walk, keys, 1);
    Py_XDECREF(keys);
    return ok;
}

bool encode_pairs(encoder *e, const tw_type *key_type, const tw_type *value_type, PyObject *dict)
{
    if (PyDict_GET_SIZE(dict) == 0) /* and takes no level */
        return true;
    if (PyDict_GET_SIZE(dict) > FEW_KEYS && !check_keys_of(e, dict))
        return false;
    Py_ssize_t left = PyDict_GET_SIZE(dict), position = 0;
    step s;
    if (!encoder_enter(e, &s, NULL, 2 * (size_t)left))
        return false;
    bool ok = true;
    for (PyObject *key, *value; ok && PyDict_Next(dict, &position, &key, &value) && left-- > 0;) {
        s.key = Py_NewRef(key);
        Py_INCREF(value);
        ok = (!key_type || encode_value(e, key_type, key)) && encode_value(e, value_type, value);
        Py_DECREF(key);
        Py_DECREF(value);
    }
    walk_leave(&e->walk);
    return ok && (left == 0 || changed_size(dict));
}

static bool encode_fixed_tuple(encoder *e, const tw_type *type, PyObject *tuple)
{
    step s;
    if (!encoder_enter(e, &s, NULL, type->count))
        return false;
    tw_write_length(&e->out, TW_ARRAY, type->count);
    bool ok = true;
    for (s.index = 0; ok && (size_t)s.index < type->count; s.index++) {
        PyObject *item = Py_NewRef(PyTuple_GET_ITEM(tuple, s.index));
        ok = encode_value(e, type->members[s.index].type, item);
        Py_DECREF(item);
    }
    walk_leave(&e->walk);
    return ok;
}

static bool encode_sequence(encoder *e, const tw_type *item_type, PyObject *list_or_tuple)
{
    tw_write_length(&e->out, TW_ARRAY, (size_t)Py_SIZE(list_or_tuple));
    return Py_SIZE(list_or_tuple) == 0 || encode_items(e, item_type, list_or_tuple);
}

static bool encode_set(encoder *e, const tw_type *item_type, PyObject *set)
{
    PyObject *items = PySequence_List(set);
    bool ok = items && check_set_items(&e->walk, items) && encode_sequence(e, item_type, items);
    Py_XDECREF(items);
    return ok;
}

static bool encode_dict(encoder *e, const tw_type *keys, const tw_type *values, PyObject *dict)
{
    tw_write_length(&e->out, TW_MAP, (size_t)PyDict_GET_SIZE(dict));
    return encode_pairs(e, keys, values, dict);
}

/* Whether the values of a type are written as they would be with no type. */
static bool is_transparent(const tw_type *type)
{
    type = tw_wire_type(type);
    if (type->kind != TW_KIND_LIST && type->kind != TW_KIND_DICT && type->kind != TW_KIND_UNION)
        return type->kind <= TW_KIND_ANY || type->kind == TW_KIND_LITERAL ||
               type->kind == TW_KIND_CLASS;
    bool transparent = true;
    for (size_t i = 0; transparent && i < type->count; i++)
        transparent = is_transparent(type->members[i].type);
    return transparent;
}

static bool write_list_or_dict(encoder *e, PyObject *value, const void *context)
{
    const tw_type *type = context;
    return type->kind == TW_KIND_LIST
               ? encode_sequence(e, type->members[0].type, value)
               : encode_dict(e, type->members[0].type, type->members[1].type, value);
}

/* Many rollouts may hold one prompt's tokens. SGLang's batches are left as its routers like them.
 */
TW_INLINE bool encode_list_or_dict(encoder *e, const tw_type *type, PyObject *value,
                                   Py_ssize_t size)
{
    return TW_UNLIKELY(size >= FEWEST_SHARED_ITEMS) && e->walk.core->describes &&
                   is_transparent(type)
               ? encode_shareable(e, type, value, write_list_or_dict)
               : write_list_or_dict(e, value, type);
}

/* From here on an int result is that of encode_buffer: 0 means that the value is of another type,
 * and nothing was written. */

static int outcome(bool ok)
{
    return ok ? 1 : -1;
}

static bool is_instance(const tw_type *type, PyObject *value)
{
    return Py_IS_TYPE(value, binding_of(type)->cls);
}

/* Whether `value` is a Struct of this type, which travels as an array of its fields. */
TW_INLINE bool is_array_of_fields(const tw_type *type, PyObject *value)
{
    return type->kind == TW_KIND_RECORD && !type->as_map && !type->has_own_state &&
           is_instance(type, value);
}

static int try_tagged(encoder *e, const tw_type *choices, PyObject *value)
{
    for (size_t i = 0; i < choices->count; i++) {
        const tw_type *choice = choices->members[i].type;
        if (is_array_of_fields(choice, value))
            return outcome(encode_record(e, choice, value));
    }
    return 0;
}

static int try_record(encoder *e, const tw_type *record, PyObject *value)
{
    /* A stock map may leave fields out, by rules that are msgspec's to apply. */
    if (!is_instance(record, value) || (e->stock && record->as_map))
        return 0;
    int result = is_just_its_fields(binding_of(record), value);
    return result > 0 ? outcome(encode_record(e, record, value)) : result;
}

static int try_buffer(encoder *e, const tw_type *type, PyObject *value)
{
    const codec_core *core = e->walk.core;
    const bool is_array = type->kind == TW_KIND_ARRAY;
    if (!Py_IS_TYPE(value, is_array ? core->state->array_type : binding_of(type)->cls))
        return 0;
    const bool may_recur = is_shareable(e, value);
    int result = may_recur ? encode_if_repeated(e, value) : 0;
    if (result != 0)
        return result;

    const size_t offset = tw_writer_size(&e->out);
    const tw_dialect dialect = e->stock ? core->dialect : TW_DIALECT_TUPLE;
    result = is_array ? outcome(encode_array(e, dialect, value))
                      : encode_buffer(e, dialect, binding_of(type), value);
    const tw_form form = (tw_form)(TW_FORM_ARRAY + (type->kind - TW_KIND_ARRAY));
    return result > 0 && may_recur ? outcome(encoder_remember(e, value, offset, form)) : result;
}

/* `owner` is the type that owns arrays, or maps, where the value goes. */
static int try_container(encoder *e, const tw_type *owner, PyObject *value)
{
    const codec_core *core = e->walk.core;
    const tw_member *members = owner->members;
    switch (owner->kind) {
    case TW_KIND_TUPLE:
        return PyTuple_CheckExact(value) ? outcome(encode_sequence(e, members[0].type, value)) : 0;
    case TW_KIND_FIXED_TUPLE:
        return PyTuple_CheckExact(value) && (size_t)Py_SIZE(value) == owner->count
                   ? outcome(encode_fixed_tuple(e, owner, value))
                   : 0;
    case TW_KIND_SET:
        return PySet_CheckExact(value) ? outcome(encode_set(e, members[0].type, value)) : 0;
    case TW_KIND_FROZENSET:
        return PyFrozenSet_CheckExact(value) ? outcome(encode_set(e, members[0].type, value)) : 0;
    case TW_KIND_DICT:
        return PyDict_CheckExact(value)
                   ? outcome(encode_list_or_dict(e, owner, value, PyDict_GET_SIZE(value)))
                   : 0;
    case TW_KIND_RECORD:
        return try_record(e, owner, value);
    case TW_KIND_UNION:
        return try_tagged(e, owner, value);
    case TW_KIND_ARRAY:
    case TW_KIND_TENSOR:
    case TW_KIND_NDARRAY:
        return try_buffer(e, owner, value);
    case TW_KIND_WRAPPED:
        return e->stock && Py_IS_TYPE(value, core->wrapper_class)
                   ? outcome(encode_wrapper(e, value))
                   : 0;
    default:
        return 0;
    }
}

/* Writes a str or bytes, or a reference to one that is long and has been written. */
static int write_text(encoder *e, tw_family family, PyObject *value, tw_span bytes)
{
    const bool may_recur = bytes.size >= SHORTEST_SHARED && is_shareable(e, value);
    const bool is_repeat = may_recur && memo_find(&e->memo, value);
    const size_t offset = tw_writer_size(&e->out);
    /* The C library spells references out, up to a limit. Text that is written again raises it. */
    if (is_repeat && e->repeated + bytes.size <= tw_expanded_bytes_limit(offset) / 2) {
        e->repeated += bytes.size;
        return encode_if_repeated(e, value);
    }
    tw_write_length(&e->out, family, bytes.size);
    tw_write_raw(&e->out, bytes);
    return outcome(!may_recur || is_repeat || encoder_remember(e, value, offset, TW_FORM_NONE));
}

/* Writes an int of up to 64 bits, a str without surrogates, or bytes, if its family is allowed. */
static int try_plain(encoder *e, unsigned families, PyObject *value)
{
    if (PyBytes_CheckExact(value) && families & TW_BIT(TW_BIN))
        return write_text(e, TW_BIN, value, span_of_bytes(value));
    tw_token token;
    if (!(families & (PyLong_CheckExact(value) ? TW_BIT(TW_INT) : TW_BIT(TW_STR))) ||
        !token_of_key(value, &token))
        return 0;
    if (token.family == TW_STR)
        return write_text(e, TW_STR, value, token.bytes);
    tw_write_token(&e->out, &token);
    return 1;
}

static int try_enum(encoder *e, const tw_type *type, tw_family family, PyObject *value)
{
    const tw_type *owner = type->owner[family];
    if (!owner || owner->kind != TW_KIND_ENUM || !is_instance(owner, value))
        return 0;
    for (const tw_choice *c = owner->choices; c < owner->choices + few_members(owner); c++) {
        if (c->user == value && c->value.family == family)
            tw_write_token(&e->out, &c->value);
        if (c->user == value)
            return c->value.family == family;
    }
    PyObject *inner = PyObject_CallOneArg(binding_of(owner)->to_state, value);
    if (!inner)
        return outcome(walk_fail_from_callback(&e->walk));
    tw_token token;
    bool is_bare = token_of_key(inner, &token) && token.family == family;
    if (is_bare)
        tw_write_token(&e->out, &token);
    Py_DECREF(inner);
    return is_bare;
}

static int try_declared(encoder *e, const tw_type *type, PyObject *value)
{
    int result = 0;
    if (type->owner[TW_ARRAY])
        result = try_container(e, type->owner[TW_ARRAY], value);
    if (result == 0 && type->owner[TW_MAP])
        result = try_container(e, type->owner[TW_MAP], value);
    if (result == 0)
        result = try_plain(e, type->plain, value);
    if (result == 0)
        result = try_enum(e, type, TW_INT, value);
    return result == 0 ? try_enum(e, type, TW_STR, value) : result;
}

static TW_NOINLINE bool is_sound_buffer(const tw_reader *in, const tw_token *ext)
{
    tw_buffer buffer;
    return tw_read_buffer_ext(in, ext, &buffer);
}

/* Holds the next value of `in` to the limits, as a decoder will. */
static bool pass_written(encoder *e, tw_reader *in)
{
    tw_token token;
    if (!tw_read(in, &token) ||
        (token.family == TW_EXT && tw_is_buffer_ext(&token) && !is_sound_buffer(in, &token)))
        return walk_fail(&e->walk, "%s", in->error->message);
    if ((token.family != TW_MAP && token.family != TW_ARRAY) || token.count == 0)
        return true;
    size_t count = token.family == TW_MAP ? 2 * token.count : token.count;
    step s;
    if (!walk_enter(&e->walk, &s, NULL, count))
        return false;
    while (count > 0 && pass_written(e, in))
        count--;
    walk_leave(&e->walk);
    return count == 0;
}

/* What a stock peer should get for a value that C does not know to be safe is for the callbacks. */
static bool encode_for_stock(encoder *e, const tw_type *type, PyObject *value)
{
    codec_core *core = e->walk.core;
    if (type->kind == TW_KIND_ANY && PyList_CheckExact(value))
        return encode_sequence(e, type, value);
    if (type->kind == TW_KIND_ANY && PyDict_CheckExact(value))
        return encode_dict(e, type, type, value);

    PyObject *bytes =
        PyObject_CallMethod(core->callbacks, "to_stock", "nO", core_index_of(type), value);
    if (!bytes || PyBytes_Size(bytes) < 0) {
        Py_XDECREF(bytes);
        return walk_fail_from_callback(&e->walk);
    }
    tw_write_raw(&e->out, span_of_bytes(bytes));
    tw_reader in = tw_reader_of(span_of_bytes(bytes), e->out.error);
    bool ok = pass_written(e, &in);
    Py_DECREF(bytes);
    return ok;
}

/* Whether a reader would take `value`, written bare, for the declared type. */
static bool would_be_misread(const tw_type *type, PyObject *value)
{
    const tw_type *owner = PyList_CheckExact(value)      ? type->owner[TW_ARRAY]
                           : PyDict_CheckExact(value)    ? type->owner[TW_MAP]
                           : PyLong_CheckExact(value)    ? type->owner[TW_INT]
                           : PyUnicode_CheckExact(value) ? type->owner[TW_STR]
                                                         : NULL;
    return owner && owner->kind > TW_KIND_BYTES && owner->kind != TW_KIND_WRAPPED;
}

static bool encode_undeclared(encoder *e, const tw_type *type, PyObject *value)
{
    const codec_core *core = e->walk.core;
    if (e->stock)
        return encode_for_stock(e, type, value);
    if (type->kind == TW_KIND_CHECKED)
        return encode_value(e, tw_wire_type(type), value) &&
               (!core->strict || check_narrowing(&e->walk, type, value));
    if (core->strict && !check_value(&e->walk, type, value))
        return false;
    if (would_be_misread(type, value))
        tw_write_form(&e->out, TW_FORM_ANY, 1);
    if (write_scalar(e, core->any, value))
        return true;
    int result = try_plain(e, core->any->plain, value);
    return result == 0 ? encode_any(e, value) : result > 0;
}

/* Not inlined, so that the common values need not save its registers. */
static TW_NOINLINE bool encode_uncommon(encoder *e, const tw_type *type, PyObject *value)
{
    int result = try_declared(e, type, value);
    return result > 0 || (result == 0 && encode_undeclared(e, type, value));
}

bool encode_value(encoder *e, const tw_type *type, PyObject *value)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    if (PyList_CheckExact(value) && owner && owner->kind == TW_KIND_LIST)
        return encode_list_or_dict(e, owner, value, PyList_GET_SIZE(value));
    if (owner && is_array_of_fields(owner, value))
        return encode_record(e, owner, value);
    if (write_scalar(e, type, value))
        return true;
    tw_span text;
    if (has_utf8(value, &text) && ALLOWS(type, TW_STR) && text.size < SHORTEST_SHARED) {
        write_short_text(e, text);
        return true;
    }
    return encode_uncommon(e, type, value);
}
