#include "codec/ndarray.h"

/* numpy's name for a format of the buffer protocol that is one letter, and so native and aligned.
 */
static const char *dtype_of(const char *format)
{
    static const char *const names[] = {
        ['?'] = "|b1", ['b'] = "|i1", ['B'] = "|u1", ['h'] = "<i2", ['H'] = "<u2",
        ['i'] = "<i4", ['I'] = "<u4", ['l'] = "<i8", ['L'] = "<u8", ['q'] = "<i8",
        ['Q'] = "<u8", ['e'] = "<f2", ['f'] = "<f4", ['d'] = "<f8",
    };
    const unsigned char letter = (unsigned char)format[0];
    return letter && letter < TW_COUNT(names) && !format[1] ? names[letter] : NULL;
}

bool ndarray_view(PyObject *array, tw_buffer *buffer, Py_buffer *view)
{
    if (PyObject_GetBuffer(array, view, PyBUF_RECORDS_RO) < 0) {
        PyErr_Clear();
        return false;
    }
    const char *dtype = dtype_of(view->format);
    if (!dtype || view->ndim > TW_MAX_DIMS || !PyBuffer_IsContiguous(view, 'C')) {
        PyBuffer_Release(view);
        return false;
    }
    buffer->kind = TW_BUFFER_NDARRAY;
    buffer->dtype = tw_span_of(dtype);
    buffer->device = (tw_span){0};
    buffer->data = span_of_view(view);
    buffer->pooled = false;
    buffer->ndim = (size_t)view->ndim;
    for (size_t i = 0; i < buffer->ndim; i++)
        buffer->shape[i] = (uint64_t)view->shape[i];
    return true;
}

PyObject *ndarray_new(const binding *b, const tw_buffer *buffer, PyObject *dtype_name)
{
    PyObject *dtype = b->empty ? PyDict_GetItem(b->plain_dtypes, dtype_name) : NULL;
    if (!dtype || buffer->data.size == 0)
        return NULL;
    PyObject *shape = buffer->ndim == 1 ? PyLong_FromUnsignedLongLong(buffer->shape[0])
                                        : tuple_of_numbers(buffer->shape, buffer->ndim);
    PyObject *array =
        shape ? PyObject_Vectorcall(b->empty, (PyObject *[]){shape, dtype}, 2, NULL) : NULL;
    Py_XDECREF(shape);
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(array);
        return NULL;
    }
    const bool fits = (size_t)view.len == buffer->data.size;
    if (fits)
        memcpy(view.buf, buffer->data.data, buffer->data.size);
    PyBuffer_Release(&view);
    if (!fits)
        Py_CLEAR(array);
    return array;
}
