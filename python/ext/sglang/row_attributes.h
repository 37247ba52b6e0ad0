/* Reading the attributes of SGLang's `Req` objects, which every step does for every request.
 *
 * A `Req` has about 200 attributes in a dictionary of its own, and its constructor sets them in one
 * order. So an attribute is first looked for at the position where the first request had it. That
 * needs no hashing, and touches one line of the cache where a lookup touches two. */
#ifndef TW_EXT_SGLANG_ROW_ATTRIBUTES_H
#define TW_EXT_SGLANG_ROW_ATTRIBUTES_H

#include "module.h"

typedef struct row_attribute {
    PyObject *name;      /* interned */
    Py_ssize_t position; /* for PyDict_Next, or -1 until a request has been seen */
} row_attribute;

/* Raises TypeError if objects of `cls` do not simply keep the attribute in their dictionaries. */
bool attribute_init(row_attribute *attribute, PyTypeObject *cls, PyObject *name);

TW_COLD PyObject *attribute_search(row_attribute *attribute, PyObject *dict);

/* A borrowed reference, or NULL with no exception if `dict` lacks the attribute. */
TW_INLINE PyObject *attribute_in(row_attribute *attribute, PyObject *dict)
{
    Py_ssize_t position = attribute->position;
    PyObject *key, *value;
    if (TW_LIKELY(position >= 0 && PyDict_Next(dict, &position, &key, &value) &&
                  key == attribute->name))
        return value;
    return attribute_search(attribute, dict);
}

/* Whether the value of a flag is one of the two with which SGLang says no. */
TW_INLINE bool is_off(const PyObject *value)
{
    return value == Py_False || value == Py_None;
}

/* The value of an int that is not negative, and -1 for anything else, NULL included. */
TW_INLINE Py_ssize_t count_of(PyObject *value)
{
    int overflow;
    const long count =
        value && PyLong_CheckExact(value) ? PyLong_AsLongAndOverflow(value, &overflow) : -1;
    return count < 0 ? -1 : count;
}

#endif
