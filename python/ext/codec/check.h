/* Does a Python value fit an annotation? The encoder and the decoder settle the common cases as
 * they go, and ask here about the rest. */
#ifndef TW_EXT_CODEC_CHECK_H
#define TW_EXT_CODEC_CHECK_H

#include "codec/walk.h"

/* Raises an error with the path if `value` does not fit. A record fits by its class alone, since
 * its fields are checked whenever it is written or read. */
bool check_value(walk *w, const tw_type *type, PyObject *value);

/* The same for a checked type, and a value that is known to fit the type that it travels as. */
bool check_narrowing(walk *w, const tw_type *type, PyObject *value);

/* The same for each field that a record or a type of contents names, in an object of its class. */
bool check_members(walk *w, const tw_type *type, PyObject *object);

#endif
