/* src/sglang/protocol/subjects.h as Python sees it. */
#include "module.h"

#include "sglang/protocol/subjects.h"

/* Lone surrogates are kept, so that a rid matches the one that was sent. */
static PyObject *text_or_none(tw_span text)
{
    if (!text.data)
        Py_RETURN_NONE;
    const char *data = (const char *)text.data;
    PyObject *exact = PyUnicode_DecodeUTF8(data, (Py_ssize_t)text.size, "surrogatepass");
    if (exact || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        return exact;
    PyErr_Clear();
    return PyUnicode_DecodeUTF8(data, (Py_ssize_t)text.size, "replace");
}

static void append(void *list, const tw_subject *subject)
{
    if (PyErr_Occurred())
        return;
    PyObject *rid = text_or_none(subject->rid);
    PyObject *pair = rid ? Py_BuildValue("NN", rid, text_or_none(subject->route)) : NULL;
    if (pair)
        PyList_Append(list, pair);
    Py_XDECREF(pair);
}

PyObject *subjects_of(PyObject *Py_UNUSED(module), PyObject *frame)
{
    Py_buffer view;
    if (PyObject_GetBuffer(frame, &view, PyBUF_SIMPLE) != 0)
        return NULL;
    PyObject *list = PyList_New(0), *result = NULL;
    if (list) {
        tw_span name = tw_subjects_of(span_of_view(&view), append, list);
        result = PyErr_Occurred() ? NULL : Py_BuildValue("NO", text_or_none(name), list);
    }
    Py_XDECREF(list);
    PyBuffer_Release(&view);
    return result;
}
