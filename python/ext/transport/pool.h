/* Shared memory as Python sees it: the Pool, Attachment and Lease types, and slot references. */
#ifndef TW_EXT_TRANSPORT_POOL_H
#define TW_EXT_TRANSPORT_POOL_H

#include "module.h"
#include "wire/buffer.h"

/* In Python a reference is a tuple of its fields. */
PyObject *build_slot_ref(const tw_slot_ref *ref);
bool parse_slot_ref(PyObject *tuple, tw_slot_ref *ref);

/* Functions of the module. */
PyObject *slot_refs(PyObject *module, PyObject *frame);

#endif
