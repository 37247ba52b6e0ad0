/* src/sglang/subjects.h as Python sees it. */
#ifndef TW_EXT_SGLANG_SUBJECTS_OF_H
#define TW_EXT_SGLANG_SUBJECTS_OF_H

#include "module.h"

PyObject *subjects_of(PyObject *module, PyObject *frame);

#endif
