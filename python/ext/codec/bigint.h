/* Integers of any size, as two's complement with the lowest byte first. */
#ifndef TW_EXT_CODEC_BIGINT_H
#define TW_EXT_CODEC_BIGINT_H

#include "module.h"

PyObject *bytes_of_big_int(PyObject *number);
PyObject *big_int_of_bytes(tw_span bytes);

#endif
