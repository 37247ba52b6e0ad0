/* Python objects from a pickle that has been read as data. Plain values are built here. What a
 * name means, and what comes of a call, is for the callbacks to say. */
#include "codec/bigint.h"
#include "codec/walk.h"
#include "pickle/reader.h"

typedef struct builder {
    PyObject *rules;
    PyObject *built; /* a list that keeps each node's `user` alive */
} builder;

/* Returns a borrowed reference, or NULL with an exception. */
static PyObject *build(builder *b, tw_node *node);

/* The node's items as a tuple, with None for those that are absent. */
static PyObject *build_items(builder *b, const tw_node *node)
{
    PyObject *items = PyTuple_New((Py_ssize_t)node->count);
    for (size_t i = 0; items && i < node->count; i++) {
        PyObject *item = node->items[i] ? build(b, node->items[i]) : Py_None;
        if (item)
            PyTuple_SET_ITEM(items, (Py_ssize_t)i, Py_NewRef(item));
        else
            Py_CLEAR(items);
    }
    return items;
}

static PyObject *dict_of(PyObject *items)
{
    PyObject *dict = PyDict_New();
    for (Py_ssize_t i = 0; dict && i < PyTuple_GET_SIZE(items); i += 2) {
        if (PyDict_SetItem(dict, PyTuple_GET_ITEM(items, i), PyTuple_GET_ITEM(items, i + 1)) < 0)
            Py_CLEAR(dict);
    }
    return dict;
}

static PyObject *assemble(const builder *b, tw_node_kind kind, PyObject *items)
{
    /* clang-format off */
    switch (kind) {
    case TW_NODE_LIST:       return PySequence_List(items);
    case TW_NODE_SET:        return PySet_New(items);
    case TW_NODE_FROZENSET:  return PyFrozenSet_New(items);
    case TW_NODE_DICT:       return dict_of(items);
    /* A lone tuple is taken as all of the arguments. */
    case TW_NODE_GLOBAL:     return PyObject_CallMethod(b->rules, "find", "O", items);
    case TW_NODE_PERSISTENT: return PyObject_CallMethod(b->rules, "persistent", "O", items);
    case TW_NODE_CALL:       return PyObject_CallMethod(b->rules, "call", "O", items);
    case TW_NODE_NEW:        return PyObject_CallMethod(b->rules, "new", "O", items);
    default:                 return Py_NewRef(items);
    }
    /* clang-format on */
}

static PyObject *build_new(builder *b, const tw_node *node)
{
    if (node->kind >= TW_NODE_LIST) {
        PyObject *items = build_items(b, node);
        PyObject *value = items ? assemble(b, node->kind, items) : NULL;
        Py_XDECREF(items);
        return value;
    }
    /* clang-format off */
    switch (node->kind) {
    case TW_NODE_BOOL:      return PyBool_FromLong(node->integer);
    case TW_NODE_INT:       return PyLong_FromLongLong(node->integer);
    case TW_NODE_FLOAT:     return PyFloat_FromDouble(node->real);
    case TW_NODE_BIGINT:    return big_int_of_bytes(node->bytes);
    case TW_NODE_STR:       return text_decode_surrogates(node->bytes);
    case TW_NODE_BYTES:     return bytes_of_span(node->bytes);
    case TW_NODE_BYTEARRAY: return PyByteArray_FromStringAndSize((const char *)node->bytes.data, (Py_ssize_t)node->bytes.size);
    default:                return Py_NewRef(Py_None);
    }
    /* clang-format on */
}

static PyObject *build(builder *b, tw_node *node)
{
    if (!node->user) {
        PyObject *value = build_new(b, node);
        if (value && PyList_Append(b->built, value) == 0)
            node->user = value;
        Py_XDECREF(value);
    }
    return node->user;
}

static PyObject *load(builder *b, tw_unpickler *u, const walk *w, Py_ssize_t count)
{
    PyObject *values = PyList_New(0);
    for (Py_ssize_t i = 0; values && i < count; i++) {
        tw_node *root = tw_unpickle(u);
        const tw_error *error = u->input.error;
        PyObject *value = root ? build(b, root) : NULL;
        if (!root && error->status == TW_ERR_MEMORY)
            PyErr_NoMemory();
        else if (!root)
            walk_fail(w, "%s (at byte %zu of the pickle)", error->message, error->offset);
        else if (!value)
            walk_fail_from_callback(w);
        if (!value || PyList_Append(values, value) < 0)
            Py_CLEAR(values);
    }
    return values ? Py_BuildValue("Nn", values, (Py_ssize_t)tw_reader_offset(&u->input)) : NULL;
}

PyObject *core_unpickle(codec_core *self, PyObject *args)
{
    Py_buffer view;
    Py_ssize_t count;
    builder b;
    if (!PyArg_ParseTuple(args, "y*On", &view, &b.rules, &count))
        return NULL;
    tw_error error = {0};
    tw_unpickler u;
    tw_unpickler_init(&u, span_of_view(&view), self->limits, &error);
    b.built = PyList_New(0);
    walk w = {.core = self, .error_type = self->state->decode_error};
    PyObject *result = b.built ? load(&b, &u, &w, count) : NULL;

    Py_XDECREF(b.built);
    tw_unpickler_reset(&u);
    PyBuffer_Release(&view);
    return result;
}
