#include "sglang/row_attributes.h"

bool attribute_init(row_attribute *attribute, PyTypeObject *cls, PyObject *name)
{
    if (!PyUnicode_CheckExact(name)) {
        PyErr_SetString(PyExc_TypeError, "the name of an attribute must be a str");
        return false;
    }
    *attribute = (row_attribute){Py_NewRef(name), -1};
    PyUnicode_InternInPlace(&attribute->name);

    PyObject *in_class = PyObject_GetAttr((PyObject *)cls, attribute->name);
    if (!in_class && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return false;
    PyErr_Clear();
    const bool is_plain = cls->tp_getattro == PyObject_GenericGetAttr &&
                          cls->tp_setattro == PyObject_GenericSetAttr &&
                          !(in_class && Py_TYPE(in_class)->tp_descr_set);
    Py_XDECREF(in_class);
    if (!is_plain)
        PyErr_Format(PyExc_TypeError, "%s.%U is not a plain attribute", cls->tp_name, name);
    return is_plain;
}

PyObject *attribute_search(row_attribute *attribute, PyObject *dict)
{
    if (attribute->position >= 0)
        return PyDict_GetItem(dict, attribute->name);
    PyObject *key, *value;
    for (Py_ssize_t next = 0, position = 0; PyDict_Next(dict, &next, &key, &value);
         position = next) {
        if (key == attribute->name) {
            attribute->position = position;
            return value;
        }
    }
    return NULL;
}
