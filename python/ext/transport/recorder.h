#ifndef TW_EXT_TRANSPORT_RECORDER_H
#define TW_EXT_TRANSPORT_RECORDER_H

#include "module.h"

PyObject *copy_pooled(PyObject *module, PyObject *frame);

#endif
