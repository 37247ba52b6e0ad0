/* Does a Python value fit an annotation? The encoder and the decoder settle the common cases as
 * they go, and ask here about the rest. */
#ifndef TW_EXT_CODEC_CHECK_H
#define TW_EXT_CODEC_CHECK_H

#include "codec/walk.h"

/* Raises an error with the path if `value` does not fit. A record fits by its class alone, since
 * its fields are checked whenever it is written or read. */
bool check_value(walk *w, const tw_type *type, PyObject *value);

#endif
