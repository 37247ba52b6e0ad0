/* A reference to a slot of shared memory, which in Python is a tuple of its fields. */
#ifndef TW_EXT_CODEC_SLOT_REF_H
#define TW_EXT_CODEC_SLOT_REF_H

#include "module.h"
#include "wire/buffer.h"

static inline PyObject *build_slot_ref(const tw_slot_ref *ref)
{
    return Py_BuildValue("IIkIIk", ref->pid, ref->fd, ref->token, ref->slot, ref->generation,
                         ref->size);
}

static inline bool parse_slot_ref(PyObject *tuple, tw_slot_ref *ref)
{
    return PyArg_Parse(tuple, "(IIkIIk)", &ref->pid, &ref->fd, &ref->token, &ref->slot,
                       &ref->generation, &ref->size);
}

_Static_assert(sizeof(unsigned long) == sizeof(uint64_t), "the format `k` must have 64 bits");

#endif
