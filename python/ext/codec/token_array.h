/* array.array("q"), in which SGLang keeps token ids: one or two for each row of a batch.
 *
 * The array module has no C API, and going through its methods costs more than the rest of a row.
 * So these read and fill the object itself, once its layout has been seen to be the one below. Any
 * other array, and every array where the layout differs, goes the way of the public interfaces. */
#ifndef TW_EXT_CODEC_TOKEN_ARRAY_H
#define TW_EXT_CODEC_TOKEN_ARRAY_H

#include "module.h"

typedef struct array_object {
    PyObject_VAR_HEAD char *items; /* from PyMem_Malloc, or NULL if there are none */
    Py_ssize_t allocated;
    const void *item_type;
    PyObject *weak_references;
    Py_ssize_t exports;
} array_object;

typedef struct token_arrays {
    PyTypeObject *cls; /* NULL if the layout differs */
    const void *item_type;
} token_arrays;

/* Compares a live array of class `cls` with the layout. False with an exception set. */
bool token_arrays_probe(token_arrays *arrays, PyTypeObject *cls);

/* Whether `value` is such an array. Its `data` lasts until Python code runs. */
TW_INLINE bool token_array_data(const token_arrays *arrays, PyObject *value, tw_span *data)
{
    const array_object *array = (array_object *)value;
    if (!Py_IS_TYPE(value, arrays->cls) || array->item_type != arrays->item_type)
        return false;
    *data = (tw_span){(uint8_t *)array->items, (size_t)Py_SIZE(value) * sizeof(int64_t)};
    return true;
}

/* A new array with a copy of `data`, which is whole items. `arrays->cls` must be set. */
PyObject *token_array_new(const token_arrays *arrays, tw_span data);

#endif
