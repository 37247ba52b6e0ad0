/* A pickle of protocol 2 calls things what Python 2 called them: a KeyError is exceptions.KeyError.
 */
#ifndef TW_PICKLE_PYTHON2_H
#define TW_PICKLE_PYTHON2_H

#include "base/base.h"

/* Changes a global's module and name to those under which CPython would look it up. Each is left as
 * it is or becomes a constant. */
void tw_rename_from_python2(tw_span *module, tw_span *name);

#endif
