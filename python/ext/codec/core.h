/* A codec core holds the type tables of one codec, and encodes and decodes by them. Whatever needs
 * a decision or a library, it asks of its callbacks: a Python object that _core.pyi describes.
 *
 * A call keeps its state on the stack, so a codec core can be used from several threads, and from
 * within its own callbacks. */
#ifndef TW_EXT_CODEC_CORE_H
#define TW_EXT_CODEC_CORE_H

#include "codec/binding.h"
#include "codec/text.h"
#include "codec/token_array.h"
#include "schema/mapping.h"
#include "wire/buffer.h"

/* Offsets, and the counts of a request's tokens, are mostly below this. */
enum {
    COUNTS_KEPT = 1024,
};

enum {
    RECENT_BINDINGS = 512,
    PREFIXES_KEPT = 512,
    MAPPINGS_KEPT = 64,
};

/* The bytes before the fields in a frame that has been decoded: its header, its layout and its
 * name. */
typedef struct known_prefix {
    PyObject *bytes;
    PyObject *mapping;       /* a capsule that keeps `type` alive, or NULL if that is ours */
    const tw_type *type;     /* of the fields that follow */
    const tw_type *expected; /* by the caller, or NULL */
    uint16_t layout_at, layout_size, flags;
    uint8_t pause; /* see small.c */
} known_prefix;

typedef struct codec_core {
    PyObject_HEAD
    module_state *state;
    PyObject *callbacks;
    PyTypeObject *wrapper_class; /* PickleWrapper */
    tw_limits limits;
    bool strict;        /* annotations are a gate */
    bool write_stock;   /* writes what SGLang's own encoder would */
    bool describes;     /* its frames carry their layouts, for peers that have other classes */
    tw_dialect dialect; /* of the SGLang release */

    tw_types types;
    PyObject *defined;       /* a list of the nodes, which own the types' `user` objects */
    tw_type **type_at;       /* the type of each of those nodes */
    PyObject *by_annotation; /* the index of each type that a caller has asked for */
    const tw_type *any;
    const tw_type *root, *stock_root; /* what a frame may hold besides a message */

    PyObject *bindings;           /* a set of every answer that the callbacks have given */
    PyObject *by_class, *by_name; /* the current ones */
    binding *recent_classes[RECENT_BINDINGS]; /* some of those, each in one place */
    known_prefix prefixes[PREFIXES_KEPT];     /* likewise */
    PyObject
        *mappings[MAPPINGS_KEPT]; /* capsules of other layouts; a new one replaces the oldest */
    unsigned oldest_mapping;
    token_arrays token_arrays;

    /* By byte: the value that it is by itself, and that value's family as a set; or NULL and 0. */
    PyObject *one_byte_values[UINT8_MAX + 1];
    uint8_t one_byte_families[UINT8_MAX + 1];
    PyObject *counts[COUNTS_KEPT]; /* the integers from 0 */
    text_cache texts;
} codec_core;

/* What stock SGLang calls its wrapper class on the wire. */
#define WRAPPER_TAG "PickleWrapper"

/* Whether instances of `cls` travel without a binding. */
static inline bool core_handles(const codec_core *self, const PyTypeObject *cls)
{
    if (cls->tp_flags & Py_TPFLAGS_HEAPTYPE)
        return cls == self->state->array_type || cls == self->wrapper_class;
    return cls == &PyLong_Type || cls == &PyFloat_Type || cls == &PyUnicode_Type ||
           cls == &PyList_Type || cls == &PyDict_Type || cls == &PyTuple_Type ||
           cls == Py_TYPE(Py_None) || cls == &PyBool_Type || cls == &PyBytes_Type ||
           cls == &PyByteArray_Type || cls == &PySet_Type || cls == &PyFrozenSet_Type;
}

/* These return borrowed references, which the codec core keeps alive, or raise. */

const tw_type *core_type_at(codec_core *self, Py_ssize_t index);

const tw_type *core_type_of(codec_core *self, PyObject *annotation);

binding *core_look_up_class(codec_core *self, PyTypeObject *cls);

static inline binding **core_recent_class(codec_core *self, const PyTypeObject *cls)
{
    return &self->recent_classes[((uintptr_t)cls * UINT64_C(0x9e3779b97f4a7c15) >> 40) %
                                 RECENT_BINDINGS];
}

TW_INLINE binding *core_bind_class(codec_core *self, PyTypeObject *cls)
{
    binding *recent = *core_recent_class(self, cls);
    return TW_LIKELY(recent && recent->cls == cls) ? recent : core_look_up_class(self, cls);
}

/* `fingerprint` chooses among records of one name. With 0, anything of that name will do. */
binding *core_bind_name(codec_core *self, PyObject *name, uint64_t fingerprint);

/* The index of the node that defined `type`, or -1 for the codec core's own `any`. */
static inline Py_ssize_t core_index_of(const tw_type *type)
{
    return (Py_ssize_t)type->index - 1;
}

/* layouts.c */

bool core_describe_anew(codec_core *self, binding *b);

/* Completes a binding with what frames say of its class, or raises. */
TW_INLINE bool core_describe(codec_core *self, binding *b)
{
    return TW_LIKELY(b->is_described) || core_describe_anew(self, b);
}

/* A new reference to the capsule of a tw_mapping from a sender's description to `b->layout`. On
 * NULL either `error` is set, or an exception. */
PyObject *core_mapping(codec_core *self, binding *b, tw_span description, tw_error *error);

static inline const tw_mapping *mapping_in(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, NULL);
}

/* The methods that have files of their own. */

PyObject *core_define(codec_core *self, PyObject *nodes);
PyObject *core_encode(codec_core *self, PyObject *const *args, Py_ssize_t count,
                      PyObject *keywords);
PyObject *core_decode(codec_core *self, PyObject *const *args, Py_ssize_t count,
                      PyObject *keywords);
PyObject *core_unpickle(codec_core *self, PyObject *args);

#endif
