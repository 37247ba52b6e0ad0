#include "codec/encoder.h"

#include "codec/bigint.h"
#include "codec/check.h"
#include "codec/collisions.h"
#include "codec/state_codec.h"

static bool encode_reference(encoder *e, memo_entry *entry)
{
    if (!entry->finished)
        return walk_fail(&e->walk, "this %s contains itself, and cycles are not supported",
                         Py_TYPE(entry->object)->tp_name);
    if (!walk_repeat(&e->walk, entry->extent, tw_writer_size(&e->out)))
        return false;
    if (!entry->id)
        entry->id = ++e->memo.last_id;
    tw_write_form(&e->out, TW_FORM_REF, 1);
    tw_write_uint(&e->out, entry->id);
    return true;
}

int encode_if_repeated(encoder *e, PyObject *value)
{
    memo_entry *entry = memo_find(&e->memo, value);
    return !entry ? 0 : encode_reference(e, entry) ? 1 : -1;
}

bool encoder_remember(encoder *e, PyObject *value, size_t offset, tw_form form)
{
    if (!memo_add(&e->memo, value, offset))
        return false;
    e->memo.entries[e->memo.count - 1].finished = true;
    e->memo.entries[e->memo.count - 1].form = form;
    return true;
}

TW_INLINE bool encode_first(encoder *e, PyObject *value, write_fn *write, const void *context)
{
    size_t index = e->memo.count;
    if (!memo_add(&e->memo, value, tw_writer_size(&e->out)))
        return false;
    extent before = walk_start_measure(&e->walk);
    bool ok = write(e, value, context);
    memo_entry *entry = &e->memo.entries[index];
    entry->extent = walk_end_measure(&e->walk, before);
    entry->finished = true;
    return ok;
}

/* Writes `value` the first time, and a reference to it after that. */
TW_INLINE bool encode_once(encoder *e, PyObject *value, write_fn *write, const void *context)
{
    if (!MAY_RECUR(value))
        return write(e, value, context);
    memo_entry *entry = memo_find(&e->memo, value);
    return entry ? encode_reference(e, entry) : encode_first(e, value, write, context);
}

bool encode_shareable(encoder *e, const tw_type *type, PyObject *value, write_fn *write)
{
    memo_entry *entry = memo_find(&e->memo, value);
    if (!entry)
        return encode_first(e, value, write, type);
    /* Written again, it makes room under the limit for more references. */
    if (e->walk.values + entry->extent.values > tw_expansion_limit(tw_writer_size(&e->out)) / 2)
        return write(e, value, type);
    return encode_reference(e, entry) &&
           (!e->walk.core->strict || check_value(&e->walk, type, value));
}

/* Writes a form that holds `bytes`, which it steals and which may be NULL after an error. */
static bool write_bytes_form(encoder *e, tw_form form, PyObject *bytes)
{
    Py_buffer view;
    bool ok = bytes && PyObject_GetBuffer(bytes, &view, PyBUF_SIMPLE) == 0;
    if (ok) {
        if (form == TW_FORM_PICKLE && e->stock) {
            tw_write_length(&e->out, TW_ARRAY, 2);
            tw_write_str(&e->out, tw_span_of(WRAPPER_TAG));
        } else {
            tw_write_form(&e->out, form, 1);
        }
        tw_write_bin(&e->out, span_of_view(&view));
        walk_weigh_bytes(&e->walk, form, (size_t)view.len);
        PyBuffer_Release(&view);
    }
    Py_XDECREF(bytes);
    return ok || walk_fail_from_callback(&e->walk);
}

bool encode_wrapper(encoder *e, PyObject *wrapper)
{
    PyObject *path = walk_path(&e->walk);
    if (!path)
        return false;
    PyObject *data = PyObject_CallMethod(e->walk.core->callbacks, "pickle_of", "OO", wrapper, path);
    Py_DECREF(path);
    return write_bytes_form(e, TW_FORM_PICKLE, data);
}

/* Puts the class of an undeclared value in the frame's layout, if it has names to be matched by. */
static bool describe(encoder *e, binding *b)
{
    codec_core *core = e->walk.core;
    if (!core->describes || b == e->latest || b == e->root)
        return true;
    if (!core_describe(core, b))
        return walk_fail_from_callback(&e->walk);
    if (!b->layout)
        return true;
    e->latest = b;
    if (!e->described)
        e->described = PyList_New(0);
    if (!e->described)
        return false;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(e->described); i++) {
        if (PyList_GET_ITEM(e->described, i) == (PyObject *)b)
            return true;
    }
    return PyList_Append(e->described, (PyObject *)b) == 0;
}

/* A record with a header and a name of its own. */
static bool write_message(encoder *e, const binding *b, PyObject *value)
{
    tw_write_header(&e->out, b->record->fingerprint, 1 + b->record->count);
    tw_write_str(&e->out, b->wire_name);
    return encode_fields(e, b->record, value, false);
}

static PyObject *state_of(encoder *e, const binding *b, PyObject *object)
{
    PyObject *state = PyObject_CallOneArg(b->to_state, object);
    return state ? state : walk_fail_from_callback(&e->walk);
}

/* Returns 1, -1 on an error, or 0 with nothing written if the state is for the class to give. */
TW_INLINE int try_state_codec(encoder *e, const state_codec *codec, state_shape shape,
                              PyObject *object)
{
    int result = codec ? codec->write(codec, &e->walk, &e->out, shape, object) : 0;
    if (result < 0)
        walk_fail_from_callback(&e->walk);
    return result;
}

/* An object takes a level unless its state is a dict, which takes one itself. */
static bool encode_state(encoder *e, PyObject *state)
{
    if (PyDict_CheckExact(state))
        return encode_value(e, e->walk.core->any, state);
    step s;
    if (!encoder_enter(e, &s, NULL, 0))
        return false;
    const bool ok = encode_value(e, e->walk.core->any, state);
    walk_leave(&e->walk);
    return ok;
}

/* Writes the state of `object`, which is `known` unless that is NULL. */
static bool write_state(encoder *e, const binding *b, PyObject *object, PyObject *known)
{
    e->walk.values++;
    int result = known ? 0 : try_state_codec(e, b->state_codec, STATE_MAP, object);
    PyObject *state = known || result != 0 ? Py_XNewRef(known) : state_of(e, b, object);
    bool ok = state ? encode_state(e, state) : result > 0;
    Py_XDECREF(state);
    return ok;
}

/* A table: a list of objects of one class, which names the class and the keys of the state once. */

typedef struct table {
    binding *binding;
    PyObject *keys; /* a tuple */
    state_shape shape;
    /* The keys come from the first row, by the class's state codec or else from its state. That is
     * kept, because asking may have effects. */
    PyObject *first, *first_state;
} table;

static bool has_keys(PyObject *state, PyObject *keys)
{
    if (!PyDict_CheckExact(state) || PyDict_GET_SIZE(state) != PyTuple_GET_SIZE(keys))
        return false;
    Py_ssize_t position = 0, i = 0;
    for (PyObject *key; i < PyTuple_GET_SIZE(keys) && PyDict_Next(state, &position, &key, NULL);) {
        PyObject *expected = PyTuple_GET_ITEM(keys, i++);
        if (key != expected && !(PyUnicode_CheckExact(key) && !PyUnicode_Compare(key, expected)))
            return false;
    }
    return true;
}

static bool write_row(encoder *e, PyObject *object, const void *context)
{
    const table *t = context;
    if (!Py_IS_TYPE(object, Py_TYPE(t->first)))
        return PyErr_Format(PyExc_RuntimeError, "a list changed while it was being encoded");
    int result = try_state_codec(e, t->binding->state_codec, t->shape, object);
    if (result != 0)
        return result > 0;

    PyObject *state = object == t->first && t->first_state ? Py_NewRef(t->first_state)
                                                           : state_of(e, t->binding, object);
    if (!state)
        return false;
    bool ok;
    if (has_keys(state, t->keys)) {
        tw_write_length(&e->out, TW_ARRAY, (size_t)PyDict_GET_SIZE(state));
        ok = encode_pairs(e, NULL, e->walk.core->any, state);
    } else {
        tw_write_form(&e->out, TW_FORM_ANY, 1);
        ok = write_state(e, t->binding, object, state);
    }
    Py_DECREF(state);
    return ok;
}

static bool write_rows(encoder *e, const table *t, PyObject *list, Py_ssize_t count)
{
    step s;
    if (!memo_reserve(&e->memo, (size_t)count) || !encoder_enter(e, &s, NULL, (size_t)count))
        return false;
    bool ok = true;
    for (s.index = 0; ok && s.index < count && PyList_GET_SIZE(list) == count; s.index++) {
        PyObject *row = Py_NewRef(PyList_GET_ITEM(list, s.index));
        ok = encode_once(e, row, write_row, t);
        Py_DECREF(row);
    }
    walk_leave(&e->walk);
    return ok && (PyList_GET_SIZE(list) == count || changed_size(list));
}

static bool write_keys(encoder *e, PyObject *keys)
{
    tw_write_length(&e->out, TW_ARRAY, (size_t)PyTuple_GET_SIZE(keys));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keys); i++) {
        tw_span key;
        if (!span_of_str(PyTuple_GET_ITEM(keys, i), &key))
            return false;
        tw_write_str(&e->out, key);
    }
    return true;
}

static PyObject *string_keys(PyObject *state)
{
    Py_ssize_t position = 0;
    bool usable = PyDict_CheckExact(state);
    for (PyObject *key; usable && PyDict_Next(state, &position, &key, NULL);)
        usable = PyUnicode_CheckExact(key) && PyUnicode_IS_ASCII(key);
    return usable ? PySequence_Tuple(state) : PyTuple_New(0);
}

static PyObject *find_keys(table *t)
{
    if (t->binding->state_codec)
        return t->binding->state_codec->keys_of(t->binding->state_codec, t->first);
    t->first_state = PyObject_CallOneArg(t->binding->to_state, t->first);
    return t->first_state ? string_keys(t->first_state) : NULL;
}

/* Turns an error that will come up again, where its path is known, into a result of 0. */
static int decline(void)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return -1;
    PyErr_Clear();
    return 0;
}

static bool is_uniform(const encoder *e, PyObject *list)
{
    if (PyList_GET_SIZE(list) < 2)
        return false;
    PyTypeObject *cls = Py_TYPE(PyList_GET_ITEM(list, 0));
    /* Any one exception may have to go as a RemoteError. */
    bool uniform = !core_handles(e->walk.core, cls) && !PyExceptionClass_Check(cls);
    for (Py_ssize_t i = 1; uniform && i < PyList_GET_SIZE(list); i++)
        uniform = Py_IS_TYPE(PyList_GET_ITEM(list, i), cls);
    return uniform;
}

/* Returns 1, -1 on an error, or 0 with nothing written if `list` makes no table. */
static int try_table(encoder *e, PyObject *list)
{
    if (!is_uniform(e, list))
        return 0;
    Py_ssize_t count = PyList_GET_SIZE(list);
    table t = {.first = Py_NewRef(PyList_GET_ITEM(list, 0))};
    t.binding = core_bind_class(e->walk.core, Py_TYPE(t.first));
    if (t.binding && !t.binding->record && !t.binding->to_buffer)
        t.keys = find_keys(&t);

    int result = PyErr_Occurred() ? decline() : 0;
    if (t.keys) {
        t.shape = shape_of_rows(t.keys);
        tw_write_form(&e->out, TW_FORM_TABLE, 2 + (size_t)count);
        tw_write_str(&e->out, t.binding->wire_name);
        result = describe(e, t.binding) && write_keys(e, t.keys) && write_rows(e, &t, list, count)
                     ? 1
                     : -1;
    }
    Py_DECREF(t.first);
    Py_XDECREF(t.first_state);
    Py_XDECREF(t.keys);
    return result;
}

static bool write_list(encoder *e, PyObject *list)
{
    int as_table = try_table(e, list);
    if (as_table != 0)
        return as_table > 0;
    tw_write_length(&e->out, TW_ARRAY, (size_t)PyList_GET_SIZE(list));
    return encode_items(e, e->walk.core->any, list);
}

static bool write_collection(encoder *e, tw_form form, PyObject *collection)
{
    PyObject *items = PySequence_Tuple(collection);
    if (!items)
        return false;
    tw_write_form(&e->out, form, (size_t)PyTuple_GET_SIZE(items));
    bool ok = (form == TW_FORM_TUPLE || check_set_items(&e->walk, items)) &&
              encode_items(e, e->walk.core->any, items);
    Py_DECREF(items);
    return ok;
}

static bool write_instance(encoder *e, PyObject *value, const void *Py_UNUSED(context))
{
    binding *b = core_bind_class(e->walk.core, Py_TYPE(value));
    int by_fields = !b ? -1 : b->record ? is_just_its_fields(b, value) : 0;
    if (by_fields < 0)
        return walk_fail_from_callback(&e->walk);
    if (!describe(e, b))
        return false;
    if (by_fields)
        return write_message(e, b, value);
    int as_buffer = b->to_buffer ? encode_buffer(e, TW_DIALECT_FORM, b, value) : 0;
    if (as_buffer != 0)
        return as_buffer > 0;
    tw_write_form(&e->out, TW_FORM_OBJECT, 2);
    tw_write_str(&e->out, b->wire_name);
    return write_state(e, b, value, NULL) &&
           (!b->record || !e->walk.core->strict || check_members(&e->walk, b->record, value));
}

static bool write_any(encoder *e, PyObject *value, const void *Py_UNUSED(context))
{
    const codec_core *core = e->walk.core;
    const PyTypeObject *cls = Py_TYPE(value);
    if (cls == &PyList_Type)
        return write_list(e, value);
    if (cls == &PyDict_Type) {
        tw_write_length(&e->out, TW_MAP, (size_t)PyDict_GET_SIZE(value));
        return encode_pairs(e, core->any, core->any, value);
    }
    if (cls == &PyTuple_Type)
        return write_collection(e, TW_FORM_TUPLE, value);
    if (cls == &PySet_Type || cls == &PyFrozenSet_Type)
        return write_collection(e, cls == &PySet_Type ? TW_FORM_SET : TW_FORM_FROZENSET, value);
    if (cls == &PyByteArray_Type)
        return write_bytes_form(e, TW_FORM_BYTEARRAY, Py_NewRef(value));
    if (cls == &PyLong_Type)
        return write_bytes_form(e, TW_FORM_BIGINT, bytes_of_big_int(value));
    if (cls == &PyUnicode_Type)
        return write_bytes_form(e, TW_FORM_TEXT,
                                PyUnicode_AsEncodedString(value, "utf-8", "surrogatepass"));
    if (cls == core->state->array_type)
        return encode_array(e, TW_DIALECT_FORM, value);
    if (cls == core->wrapper_class)
        return encode_wrapper(e, value);
    if (e->out.error->status != TW_OK) /* the only way for a plain scalar to get here */
        return raise_core_error(e->walk.error_type, e->out.error);
    return PyExceptionInstance_Check(value) ? encode_exception(e, value, write_instance)
                                            : write_instance(e, value, NULL);
}

static bool is_small_container(PyObject *value)
{
    return PyList_CheckExact(value) || PyTuple_CheckExact(value)
               ? Py_SIZE(value) < FEWEST_SHARED_ITEMS
               : PyDict_CheckExact(value) && PyDict_GET_SIZE(value) < FEWEST_SHARED_ITEMS;
}

bool encode_any(encoder *e, PyObject *value)
{
    if (!MAY_RECUR(value) && is_shareable(e, value) && !is_small_container(value))
        return encode_shareable(e, e->walk.core->any, value, write_any);
    return encode_once(e, value, write_any, NULL);
}
