#include "codec/encoder.h"

#include "codec/ndarray.h"
#include "shm/slot.h"

/* Below this, copying through the socket is no slower than lending a slot. */
enum {
    SMALLEST_POOLED = 64 * 1024,
};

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

/* Offers `data` to the pool, which may decline. */
static bool lend(encoder *e, PyObject *data, tw_buffer *buffer)
{
    if (e->lent && PyList_GET_SIZE(e->lent) == TW_MAX_SLOTS)
        return true;
    PyObject *slot =
        PyObject_CallMethod(e->walk.core->callbacks, "lend_slot", "OO", e->destination, data);
    buffer->pooled = slot && slot != Py_None;
    if (buffer->pooled && !e->lent)
        e->lent = PyList_New(0);
    PyObject *token = buffer->pooled && e->lent && PyList_Append(e->lent, slot) == 0
                          ? PyObject_GetAttrString(slot, "token")
                          : NULL;
    if (token)
        buffer->ref = (tw_slot_ref){PyLong_AsUnsignedLongMask(token), buffer->data.size};
    Py_XDECREF(token);
    Py_XDECREF(slot);
    return !PyErr_Occurred();
}

/* `parts` is what a binding's to_buffer returns. On success the caller releases `view`. */
static bool parse_parts(PyObject *parts, tw_buffer *buffer, PyObject **data, Py_buffer *view)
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
    if (PyErr_Occurred() || PyObject_GetBuffer(*data, view, PyBUF_SIMPLE) < 0)
        return false;
    buffer->data = span_of_view(view);
    return true;
}

static int write_parts(encoder *e, tw_dialect dialect, tw_buffer_kind kind, PyObject *parts)
{
    tw_buffer buffer = {.kind = kind};
    PyObject *data;
    Py_buffer view;
    if (!parse_parts(parts, &buffer, &data, &view))
        return -1;
    /* A stock tuple has no place for a device, and its reader puts the tensor on the CPU. */
    if (e->stock && dialect == TW_DIALECT_TUPLE)
        buffer.device.size = 0;

    int result = 1;
    if (e->stock && tw_item_size(kind, buffer.dtype) == 0)
        result = 0;
    else if (e->destination && buffer.data.size >= SMALLEST_POOLED && !lend(e, data, &buffer))
        result = -1;
    else
        tw_write_buffer(&e->out, dialect, &buffer);
    PyBuffer_Release(&view);
    return result;
}

/* Whether it has written an ndarray of which the adapter and the pool would have nothing to say. */
static TW_NOINLINE bool try_plain_ndarray(encoder *e, tw_dialect dialect, PyObject *array)
{
    tw_buffer buffer;
    Py_buffer view;
    if (!ndarray_view(array, &buffer, &view))
        return false;
    const size_t size = buffer.data.size;
    const bool is_plain =
        size <= e->out.max_size && size <= (e->destination ? SMALLEST_POOLED - 1 : UINT32_MAX);
    if (is_plain)
        tw_write_buffer(&e->out, dialect, &buffer);
    PyBuffer_Release(&view);
    return is_plain;
}

int encode_buffer(encoder *e, tw_dialect dialect, const binding *b, PyObject *value)
{
    if (b->empty && try_plain_ndarray(e, dialect, value))
        return 1;
    PyObject *parts = PyObject_CallOneArg(b->to_buffer, value);
    int result = !parts ? -1
                 : parts == Py_None
                     ? 0
                     : write_parts(e, dialect, (tw_buffer_kind)b->buffer_kind, parts);
    if (result < 0)
        walk_fail_from_callback(&e->walk);
    Py_XDECREF(parts);
    return result;
}
