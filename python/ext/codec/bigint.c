#include "codec/bigint.h"

/* Calls owner.method(first, "little", signed=True), and steals `first`. CPython has no public
 * C function for this before 3.13. */
static PyObject *convert(PyObject *owner, const char *method, PyObject *first)
{
    PyObject *args = first ? Py_BuildValue("(Ns)", first, "little") : NULL;
    PyObject *kwargs = args ? Py_BuildValue("{sO}", "signed", Py_True) : NULL;
    PyObject *function = kwargs ? PyObject_GetAttrString(owner, method) : NULL;
    PyObject *result = function ? PyObject_Call(function, args, kwargs) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(kwargs);
    Py_XDECREF(args);
    return result;
}

PyObject *bytes_of_big_int(PyObject *number)
{
    PyObject *bits = PyObject_CallMethod(number, "bit_length", NULL);
    if (!bits)
        return NULL;
    size_t size = PyLong_AsSize_t(bits) / 8 + 1; /* with room for the sign */
    Py_DECREF(bits);
    return convert(number, "to_bytes", PyLong_FromSize_t(size));
}

PyObject *big_int_of_bytes(tw_span bytes)
{
    return convert((PyObject *)&PyLong_Type, "from_bytes", bytes_of_span(bytes));
}
