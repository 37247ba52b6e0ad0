/* A tw_vocabulary as Python holds it: in a capsule. */
#ifndef TW_EXT_SGLANG_VOCABULARY_H
#define TW_EXT_SGLANG_VOCABULARY_H

#include <tokenwire/text.h>

#include "module.h"

/* An "O&" converter to a pointer that lasts as long as the capsule does. */
int to_vocabulary(PyObject *capsule, void *vocabulary);

#endif
