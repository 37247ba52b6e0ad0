#include "codec/token_array.h"

bool token_arrays_probe(token_arrays *arrays, PyTypeObject *cls)
{
    PyObject *probe = PyObject_CallFunction((PyObject *)cls, "s(iii)", "q", 1, 2, 3);
    Py_buffer view;
    bool ok = probe && PyObject_GetBuffer(probe, &view, PyBUF_SIMPLE) == 0;
    if (ok) {
        const array_object *array = (array_object *)probe;
        bool known = cls->tp_basicsize == sizeof *array && array->items == view.buf &&
                     Py_SIZE(probe) == 3 && array->allocated == 3 && !array->weak_references &&
                     array->exports == 1 && view.len == 3 * sizeof(int64_t);
        *arrays = known ? (token_arrays){cls, array->item_type} : (token_arrays){0};
        PyBuffer_Release(&view);
    }
    Py_XDECREF(probe);
    return ok;
}

PyObject *token_array_new(const token_arrays *arrays, tw_span data)
{
    array_object *array = (array_object *)arrays->cls->tp_alloc(arrays->cls, 0);
    if (!array)
        return NULL;
    array->item_type = arrays->item_type;
    if (data.size == 0)
        return (PyObject *)array;
    array->items = PyMem_Malloc(data.size);
    if (!array->items) {
        Py_DECREF(array);
        return PyErr_NoMemory();
    }
    copy_bytes((uint8_t *)array->items, data);
    array->allocated = (Py_ssize_t)(data.size / sizeof(int64_t));
    Py_SET_SIZE(array, array->allocated);
    return (PyObject *)array;
}
