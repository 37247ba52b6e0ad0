/* What a detokenizer needs of its process, from a Python object (see _core.pyi). */
#ifndef TW_EXT_SGLANG_DETOKENIZING_H
#define TW_EXT_SGLANG_DETOKENIZING_H

#include "module.h"
#include "sglang/detokenizer/detokenizer.h"

typedef struct detokenizing {
    tw_detokenizing base;
    PyObject *owner, *vocabulary;
    Py_buffer kept_stop_tokens;
    PyObject *answer; /* of the last call */
} detokenizing;

/* An "O&" converter to a zeroed `detokenizing`. Close it either way. */
int to_detokenizing(PyObject *owner, void *zeroed);

void detokenizing_close(detokenizing *self);

#endif
