#include "codec/encoder.h"

#include "codec/ndarray.h"

static void write_array(encoder *e, tw_dialect dialect, tw_span typecode, tw_span data)
{
    tw_buffer buffer; /* most of it is a shape, which an array need not clear */
    buffer.kind = TW_BUFFER_ARRAY;
    buffer.dtype = typecode;
    buffer.data = data;
    buffer.pooled = false;
    tw_write_buffer(&e->out, dialect, &buffer);
}

bool encode_array(encoder *e, tw_dialect dialect, PyObject *array)
{
    const codec_core *core = e->walk.core;
    tw_span typecode, data;
    if (token_array_data(&core->token_arrays, array, &data)) {
        write_array(e, dialect, tw_span_of("q"), data);
        return true;
    }
    PyObject *text = PyObject_GetAttr(array, core->state->str_typecode);
    Py_buffer view;
    bool ok =
        text && span_of_str(text, &typecode) && PyObject_GetBuffer(array, &view, PyBUF_SIMPLE) == 0;
    if (ok) {
        write_array(e, dialect, typecode, span_of_view(&view));
        PyBuffer_Release(&view);
    }
    Py_XDECREF(text);
    return ok;
}

static bool is_left_out(const encoder *e, size_t size)
{
    return e->destination && size >= TW_LARGE_BUFFER;
}

/* Writes a buffer with its number in place of its bytes. See transport/assemble.h. */
static bool leave_out(encoder *e, tw_dialect dialect, tw_buffer *buffer, PyObject *source)
{
    if (!e->left_out)
        e->left_out = PyList_New(0);
    PyObject *entry = e->left_out ? Py_BuildValue("kO", buffer->data.size, source) : NULL;
    const bool ok = entry && PyList_Append(e->left_out, entry) == 0;
    Py_XDECREF(entry);
    if (ok) {
        buffer->pooled = true;
        buffer->part =
            (tw_slot_part){(size_t)PyList_GET_SIZE(e->left_out) - 1, 0, buffer->data.size};
        tw_write_buffer(&e->out, dialect, buffer);
    }
    return ok;
}

/* `parts` is what a binding's to_buffer returns. */
static bool parse_parts(PyObject *parts, tw_buffer *buffer, PyObject **data)
{
    PyObject *shape, *dtype, *device;
    if (!PyArg_ParseTuple(parts, "O!UUO", &PyTuple_Type, &shape, &dtype, &device, data) ||
        !span_of_str(dtype, &buffer->dtype) || !span_of_str(device, &buffer->device))
        return false;
    buffer->ndim = (size_t)PyTuple_GET_SIZE(shape);
    if (buffer->ndim > TW_MAX_DIMS)
        return PyErr_Format(PyExc_ValueError, "more than %d dimensions", TW_MAX_DIMS);
    uint64_t elements = 1;
    for (size_t i = 0; i < buffer->ndim; i++) {
        buffer->shape[i] = PyLong_AsUnsignedLongLong(PyTuple_GET_ITEM(shape, i));
        if (__builtin_mul_overflow(elements, buffer->shape[i], &elements))
            return PyErr_Format(PyExc_ValueError, "the product of a shape overflows");
    }
    return !PyErr_Occurred();
}

static int write_parts(encoder *e, tw_dialect dialect, tw_buffer_kind kind, PyObject *parts)
{
    tw_buffer buffer = {.kind = kind};
    PyObject *data, *source;
    if (!parse_parts(parts, &buffer, &data))
        return -1;
    if (PyTuple_CheckExact(data))
        return PyArg_ParseTuple(data, "kO", &buffer.data.size, &source) &&
                       leave_out(e, dialect, &buffer, source)
                   ? 1
                   : -1;
    if (e->stock && tw_item_size(kind, buffer.dtype) == 0)
        return 0;
    /* A stock tuple has no place for a device, and its reader puts the tensor on the CPU. */
    if (e->stock && dialect == TW_DIALECT_TUPLE)
        buffer.device.size = 0;

    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return -1;
    buffer.data = span_of_view(&view);
    tw_write_buffer(&e->out, dialect, &buffer);
    PyBuffer_Release(&view);
    return 1;
}

/* Returns as encode_buffer does, and 0 for an ndarray of which the adapter has something to say. */
static TW_NOINLINE int try_plain_ndarray(encoder *e, tw_dialect dialect, PyObject *array)
{
    tw_buffer buffer;
    Py_buffer view;
    if (!ndarray_view(array, &buffer, &view))
        return 0;
    const size_t size = buffer.data.size;
    int result = size <= e->out.max_size && size <= UINT32_MAX;
    if (result && is_left_out(e, size))
        result = leave_out(e, dialect, &buffer, array) ? 1 : -1;
    else if (result)
        tw_write_buffer(&e->out, dialect, &buffer);
    PyBuffer_Release(&view);
    return result;
}

int encode_buffer(encoder *e, tw_dialect dialect, const binding *b, PyObject *value)
{
    int result = b->empty ? try_plain_ndarray(e, dialect, value) : 0;
    if (result != 0)
        return result;
    PyObject *arguments[] = {value, e->destination ? Py_True : Py_False};
    PyObject *parts = PyObject_Vectorcall(b->to_buffer, arguments, TW_COUNT(arguments), NULL);
    result = !parts             ? -1
             : parts == Py_None ? 0
                                : write_parts(e, dialect, (tw_buffer_kind)b->buffer_kind, parts);
    if (result < 0)
        walk_fail_from_callback(&e->walk);
    Py_XDECREF(parts);
    return result;
}
