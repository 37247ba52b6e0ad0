/* Contiguous ndarrays of plain numbers, without their adapter: its Python costs more than copying
 * thousands of elements. Both ways give what the adapter would. */
#ifndef TW_EXT_CODEC_NDARRAY_H
#define TW_EXT_CODEC_NDARRAY_H

#include "codec/binding.h"

/* Describes an ndarray that is such a one, whose `view` the caller then releases. Otherwise it is
 * false, with no exception. */
bool ndarray_view(PyObject *array, tw_buffer *buffer, Py_buffer *view);

/* A new ndarray with a copy of the buffer's data. NULL with no exception if it is not such a one.
 */
PyObject *ndarray_new(const binding *b, const tw_buffer *buffer, PyObject *dtype_name);

#endif
