#include "codec/decoder.h"

#include "codec/bigint.h"
#include "codec/check.h"
#include "codec/decode_next.h"
#include "codec/state_codec.h"

/* Reads what a form holds. `context` is whatever the function needs. */
typedef PyObject *read_fn(decoder *d, const void *context);

static PyObject *read_any(decoder *d, const void *Py_UNUSED(context))
{
    return decode_value(d, d->walk.core->any);
}

/* Shared values */

/* An id is kept as text, whose hash a sender cannot foresee. */
#define ID_FORMAT "%u"

static PyObject *read_id(decoder *d)
{
    uint64_t id;
    if (!(d->flags & TW_FLAG_SHARED))
        return walk_fail(&d->walk, "the frame has shared values, and its header says otherwise");
    if (!tw_expect_uint(&d->in, UINT32_MAX, "a shared value's id", &id))
        return decoder_fail(d);
    if (!d->shared)
        d->shared = PyDict_New();
    return d->shared ? PyUnicode_FromFormat(ID_FORMAT, (unsigned)id) : NULL;
}

static PyObject *decode_shared(decoder *d, read_fn *read, const void *context)
{
    PyObject *id = read_id(d);
    if (!id)
        return NULL;
    extent before = walk_start_measure(&d->walk);
    PyObject *value = read(d, context);
    extent size = walk_end_measure(&d->walk, before);

    if (value && PyDict_GetItem(d->shared, id))
        Py_SETREF(value, walk_fail(&d->walk, "shared value %S is defined twice", id));
    PyObject *entry =
        value ? Py_BuildValue("OKI", value, (unsigned long long)size.values, size.height) : NULL;
    if (!entry || PyDict_SetItem(d->shared, id, entry) < 0)
        Py_CLEAR(value);
    Py_XDECREF(entry);
    Py_DECREF(id);
    return value;
}

bool note_unread(decoder *d, tw_span form)
{
    PyObject *error = take_exception();
    if (!d->unread)
        d->unread = PyDict_New();
    bool ok = d->unread != NULL;
    tw_reader r = tw_reader_of(form, d->in.error);
    uint64_t number;
    while (ok && tw_find_form(&r, TW_FORM_SHARED) &&
           tw_expect_uint(&r, UINT32_MAX, "an id", &number)) {
        PyObject *id = PyUnicode_FromFormat(ID_FORMAT, (unsigned)number);
        ok = id && PyDict_SetItem(d->unread, id, error) == 0;
        Py_XDECREF(id);
    }
    Py_DECREF(error);
    return ok;
}

static TW_COLD bool fail_missing(const decoder *d, PyObject *id)
{
    PyObject *reason = d->unread ? PyDict_GetItem(d->unread, id) : NULL;
    if (!reason)
        return walk_fail(&d->walk, "shared value %S is used before its end, or never defined", id);
    walk_fail(&d->walk, "this value is shared with a field that we lack, and failed there: %S",
              reason);
    PyObject *error = take_exception();
    PyException_SetCause(error, PyException_GetCause(reason));
    restore_exception(error);
    return false;
}

static PyObject *decode_reference(decoder *d)
{
    PyObject *id = read_id(d), *value = NULL;
    if (!id)
        return NULL;
    PyObject *entry = PyDict_GetItem(d->shared, id);
    unsigned long long values;
    unsigned height;
    bool ok = entry ? PyArg_ParseTuple(entry, "OKI", &value, &values, &height) &&
                          walk_repeat(&d->walk, (extent){values, height},
                                      (size_t)(d->in.end - d->in.start))
                    : fail_missing(d, id);
    Py_DECREF(id);
    return ok ? Py_NewRef(value) : NULL;
}

/* Forms that only wrap a value add no level, so they must not wrap each other without end. */
static bool at_wrapping_form(const tw_reader *r, tw_form other)
{
    tw_token token;
    tw_form_head head;
    return tw_peek_head(r, &token, &head) && (head.form == TW_FORM_ANY || head.form == other);
}

/* Objects */

/* Steals `state`, which may be NULL after an error. */
static PyObject *build_object(decoder *d, const named_class *class, PyObject *state)
{
    const binding *b = class->binding;
    if (state)
        Py_SETREF(state, class->type && class->type->match
                             ? decode_mapped_object(d, class, state)
                             : decoder_result(d, PyObject_CallOneArg(b->from_state, state)));
    if (state && b->record && d->gated && !check_members(&d->walk, b->record, state))
        Py_CLEAR(state);
    return state;
}

/* Whether `codec` has dealt with the next state. If so, `*object` is NULL only on an error. */
TW_INLINE bool try_state_codec(decoder *d, const state_codec *codec, state_shape shape,
                               PyObject **object)
{
    return codec && codec->read(codec, &d->walk, &d->in, shape, object) != 0;
}

static TW_NOINLINE bool at_reference_to_dict(const decoder *d)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader r = tw_past_wrappers(&d->in);
    r.error = &ignored;
    tw_token token;
    tw_form_head head;
    uint64_t id;
    if (!tw_read_head(&r, &token, &head) || head.form != TW_FORM_REF ||
        !tw_expect_uint(&r, UINT32_MAX, "", &id))
        return false;
    char key[sizeof "4294967295"];
    (void)snprintf(key, sizeof key, ID_FORMAT, (unsigned)id);
    PyObject *entry = PyDict_GetItemString(d->shared, key);
    return entry && PyDict_CheckExact(PyTuple_GET_ITEM(entry, 0));
}

/* An object takes a level unless its state is a dict, which takes one itself. So a row of a table
 * is as deep as the object that it stands for. */
static PyObject *read_state(decoder *d)
{
    if (tw_at_map(&d->in) || (d->shared && at_reference_to_dict(d)))
        return read_any(d, NULL);
    step s;
    if (!walk_enter(&d->walk, &s, NULL, 0))
        return NULL;
    PyObject *state = read_any(d, NULL);
    walk_leave(&d->walk);
    return state;
}

/* The object whose state comes next. */
static PyObject *read_object(decoder *d, const named_class *class)
{
    d->walk.values++;
    PyObject *object;
    return try_state_codec(d, class->binding->state_codec, STATE_MAP, &object)
               ? object
               : build_object(d, class, read_state(d));
}

static PyObject *decode_object(decoder *d)
{
    const uint8_t *name = d->in.pos;
    named_class class;
    const binding *b = decode_class(d, &class) ? class.binding : NULL;
    if ((!b || (PyExceptionClass_Check(b->cls) && !b->record)) && at_exception_state(d))
        return decode_exception(d, name, b);
    return b ? read_object(d, &class) : NULL;
}

/* Tables */

typedef struct table {
    named_class class;
    PyObject *keys;                 /* a tuple */
    const state_codec *state_codec; /* if it can read rows with those keys, as `shape` */
    state_shape shape;
    bool in_shared;
} table;

static PyObject *read_cells(decoder *d, PyObject *keys)
{
    Py_ssize_t count = PyTuple_GET_SIZE(keys);
    if (count == 0)
        return PyDict_New();
    step s;
    if (!walk_enter(&d->walk, &s, NULL, 2 * (size_t)count))
        return NULL;
    PyObject *state = PyDict_New();
    for (Py_ssize_t i = 0; state && i < count; i++) {
        s.key = PyTuple_GET_ITEM(keys, i);
        PyObject *cell = decode_next(d, d->walk.core->any);
        if (!cell || PyDict_SetItem(state, s.key, cell) < 0)
            Py_CLEAR(state);
        Py_XDECREF(cell);
    }
    walk_leave(&d->walk);
    return state;
}

static PyObject *read_row(decoder *d, const void *context)
{
    const table *t = context;
    PyObject *object;
    if (try_state_codec(d, t->state_codec, t->shape, &object))
        return object;
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(&d->in, &token, &head))
        return decoder_fail(d);
    if (token.family == TW_NIL)
        Py_RETURN_NONE;
    if (head.form == TW_FORM_ANY)
        return read_object(d, &t->class);
    if (head.form == TW_FORM_REF)
        return decode_reference(d);
    if (head.form == TW_FORM_SHARED && !t->in_shared)
        return decode_shared(d, read_row,
                             &(table){t->class, t->keys, t->state_codec, t->shape, true});
    if (token.family != TW_ARRAY || head.form != TW_FORM_NONE ||
        token.count != (size_t)PyTuple_GET_SIZE(t->keys))
        return walk_fail(&d->walk, "a row does not match the keys of its table");
    return build_object(d, &t->class, read_cells(d, t->keys));
}

static PyObject *read_keys(decoder *d)
{
    tw_token token;
    if (!tw_expect(&d->in, TW_ARRAY, "a table's keys", &token))
        return decoder_fail(d);
    PyObject *keys = PyTuple_New((Py_ssize_t)token.count);
    for (size_t i = 0; keys && i < token.count; i++) {
        PyObject *key = decode_name(d, "a table's key");
        if (key)
            PyTuple_SET_ITEM(keys, (Py_ssize_t)i, key);
        else
            Py_CLEAR(keys);
    }
    return keys;
}

static PyObject *read_rows(decoder *d, const table *t, size_t count)
{
    step s;
    if (!walk_enter(&d->walk, &s, NULL, count))
        return NULL;
    PyObject *rows = PyList_New((Py_ssize_t)count);
    for (s.index = 0; rows && (size_t)s.index < count; s.index++) {
        PyObject *row = read_row(d, t);
        if (row)
            PyList_SET_ITEM(rows, s.index, row);
        else
            Py_CLEAR(rows);
    }
    walk_leave(&d->walk);
    return rows;
}

static PyObject *decode_table(decoder *d, size_t count)
{
    table t = {0};
    t.keys = decode_class(d, &t.class) ? read_keys(d) : NULL;
    if (!t.keys)
        return NULL;
    const state_codec *codec = t.class.binding->state_codec;
    t.shape = shape_of_rows(t.keys);
    if (codec && (t.shape == STATE_EMPTY_ROW || codec->has_keys(codec, t.keys)))
        t.state_codec = codec;
    PyObject *rows = read_rows(d, &t, count);
    Py_DECREF(t.keys);
    return rows;
}

/* The rest */

static PyObject *decode_bytes_form(decoder *d, tw_form form)
{
    tw_token token;
    if (!tw_expect(&d->in, TW_BIN, "this form's item", &token))
        return decoder_fail(d);
    walk_weigh_bytes(&d->walk, form, token.bytes.size);
    return decoder_result(d, form == TW_FORM_BIGINT ? big_int_of_bytes(token.bytes)
                             : form == TW_FORM_TEXT ? text_decode_surrogates(token.bytes)
                                                    : bytearray_of_span(token.bytes));
}

static PyObject *decode_message(decoder *d, const tw_form_head *head)
{
    const tw_type *type = decode_record_name(d, head, NULL);
    return type ? decode_fields(d, type, head->count - 1) : NULL;
}

static PyObject *read_shared_any(decoder *d, const void *context)
{
    return at_wrapping_form(&d->in, TW_FORM_SHARED)
               ? walk_fail(&d->walk, "a shared value cannot be wrapped again")
               : read_any(d, context);
}

PyObject *decode_form(decoder *d, size_t count)
{
    const tw_type *any = d->walk.core->any;
    tw_form_head head;
    if (!tw_read_form(&d->in, count, &head))
        return decoder_fail(d);
    /* clang-format off */
    switch (head.form) {
    case TW_FORM_TUPLE:     return decode_items(d, TW_KIND_TUPLE, any, head.count);
    case TW_FORM_SET:       return decode_items(d, TW_KIND_SET, any, head.count);
    case TW_FORM_FROZENSET: return decode_items(d, TW_KIND_FROZENSET, any, head.count);
    case TW_FORM_BIGINT:
    case TW_FORM_TEXT:
    case TW_FORM_BYTEARRAY: return decode_bytes_form(d, head.form);
    case TW_FORM_ARRAY:     return decode_buffer(d, TW_BUFFER_ARRAY, NULL, head.count);
    case TW_FORM_TENSOR:    return decode_buffer(d, TW_BUFFER_TENSOR, NULL, head.count);
    case TW_FORM_NDARRAY:   return decode_buffer(d, TW_BUFFER_NDARRAY, NULL, head.count);
    case TW_FORM_OBJECT:    return decode_object(d);
    case TW_FORM_TABLE:     return decode_table(d, head.count - 2);
    case TW_FORM_SHARED:    return decode_shared(d, read_shared_any, NULL);
    case TW_FORM_REF:       return decode_reference(d);
    case TW_FORM_PICKLE:    return decode_pickle(d);
    case TW_FORM_ANY:
        if (!at_wrapping_form(&d->in, TW_FORM_ANY))
            return read_any(d, NULL);
        break;
    case TW_FORM_MESSAGE:
        if (head.fingerprint)
            return decode_message(d, &head);
        break;
    default:
        break;
    }
    /* clang-format on */
    return walk_fail(&d->walk, "form %d cannot stand here (at byte %zu)", (int)head.form,
                     tw_reader_offset(&d->in));
}
