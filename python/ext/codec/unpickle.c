/* Python objects from the graph that pickle/interpreter.h makes of a pickle. Plain values are built
 * here. Whatever needs a class or a library is for a builder in Python, which _core.pyi describes.
 */
#include "codec/bigint.h"
#include "codec/collisions.h"
#include "pickle/interpreter.h"

typedef struct builder {
    PyObject *python;
    walk walk;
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
    if ((kind == TW_NODE_SET || kind == TW_NODE_FROZENSET) && !check_set_items(&b->walk, items))
        return NULL;
    if (kind == TW_NODE_DICT && !check_dict_keys(&b->walk, items, 2))
        return NULL;
    /* clang-format off */
    switch (kind) {
    case TW_NODE_LIST:       return PySequence_List(items);
    case TW_NODE_SET:        return PySet_New(items);
    case TW_NODE_FROZENSET:  return PyFrozenSet_New(items);
    case TW_NODE_DICT:       return dict_of(items);
    /* A lone tuple is taken as all of the arguments. */
    case TW_NODE_CALL:       return PyObject_CallMethod(b->python, "call", "O", items);
    case TW_NODE_NEW:        return PyObject_CallMethod(b->python, "new", "O", items);
    case TW_NODE_OBJECT:     return PyObject_CallMethod(b->python, "instance", "O", items);
    case TW_NODE_STRUCT:     return PyObject_CallMethod(b->python, "struct", "O", items);
    case TW_NODE_MEMBER:     return PyObject_CallMethod(b->python, "member", "O", items);
    case TW_NODE_PERSISTENT: return PyErr_Format(PyExc_ValueError, "refused a pickle with a persistent id");
    default:                 return Py_NewRef(items);
    }
    /* clang-format on */
}

static PyObject *build_buffer(const builder *b, const tw_strided *s)
{
    const tw_span device = s->device.size ? s->device : tw_span_of("");
    PyObject *args =
        Py_BuildValue("is#Ns#kNNN", (int)s->kind, s->dtype.data, (Py_ssize_t)s->dtype.size,
                      bytes_for_adapter(s->kind, s->storage), device.data, (Py_ssize_t)device.size,
                      s->offset, tuple_of_numbers(s->shape, s->ndim),
                      tuple_of_numbers(s->strides, s->ndim), PyBool_FromLong(s->requires_grad));
    PyObject *buffer = args ? PyObject_CallMethod(b->python, "buffer", "O", args) : NULL;
    Py_XDECREF(args);
    return buffer;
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
    case TW_NODE_BYTEARRAY: return bytearray_of_span(node->bytes);
    case TW_NODE_NAME:      return PyObject_CallMethod(b->python, "name", "s#", node->bytes.data, (Py_ssize_t)node->bytes.size);
    case TW_NODE_BUFFER:    return build_buffer(b, node->buffer);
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

static PyObject *load(builder *b, tw_unpickler *u, Py_ssize_t count)
{
    PyObject *values = PyList_New(0);
    for (Py_ssize_t i = 0; values && i < count; i++) {
        tw_node *root = tw_interpret_pickle(u);
        const tw_error *error = u->input.error;
        PyObject *value = root ? build(b, root) : NULL;
        if (!root && error->status == TW_ERR_MEMORY)
            PyErr_NoMemory();
        else if (!root)
            walk_fail(&b->walk, "%s (at byte %zu of the pickle)", error->message, error->offset);
        else if (!value)
            walk_fail_from_callback(&b->walk);
        if (!value || PyList_Append(values, value) < 0)
            Py_CLEAR(values);
    }
    return values;
}

typedef struct unpickling_job {
    Py_buffer pickles;
    PyObject *python;
    Py_ssize_t count;
} unpickling_job;

static PyObject *unpickle(codec_core *self, const void *argument, depth_trial *trial)
{
    const unpickling_job *job = argument;
    builder b = {job->python, walk_of(self, self->state->decode_error, trial), PyList_New(0)};
    const tw_limits limits = {self->limits.max_frame, b.walk.max_depth};
    tw_error error = {0};
    tw_unpickler u;
    tw_unpickler_init(&u, span_of_view(&job->pickles), limits, &error);
    PyObject *result = b.built ? load(&b, &u, job->count) : NULL;
    if (trial && error.status == TW_ERR_LIMIT)
        trial->gave_up = true;

    Py_XDECREF(b.built);
    tw_unpickler_reset(&u);
    return result;
}

PyObject *core_unpickle(codec_core *self, PyObject *args)
{
    unpickling_job job;
    if (!PyArg_ParseTuple(args, "y*On", &job.pickles, &job.python, &job.count))
        return NULL;
    PyObject *result = run_within_stack(self, unpickle, &job);
    PyBuffer_Release(&job.pickles);
    return result;
}
