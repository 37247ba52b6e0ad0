/* Shared memory as Python sees it: the Pool, Attachment and Lease types, and slot references. */
#ifndef TW_EXT_TRANSPORT_POOL_H
#define TW_EXT_TRANSPORT_POOL_H

#include "module.h"
#include "wire/buffer.h"

/* Functions of the module. */
PyObject *slot_refs(PyObject *module, PyObject *frame);

#endif
