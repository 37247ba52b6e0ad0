/* A binding ties a Python class to the way in which its instances travel. */
#ifndef TW_EXT_CODEC_BINDING_H
#define TW_EXT_CODEC_BINDING_H

#include "module.h"
#include "schema/type.h"
#include "wire/buffer.h"

/* A member of an enum, or a value of a literal, with its bytes in a frame. */
typedef struct constant {
    PyObject *value; /* NULL ends an array of these */
    tw_span bytes;
} constant;

/* Where a record keeps a field, beside what the inner loops need of the field's type. */
typedef struct field_slot {
    uint32_t offset;
    unsigned plain;
    const constant *constants; /* the first few that can stand here, or NULL */
} field_slot;

/* _core.pyi describes the members. Those that do not apply are NULL. */
typedef struct binding {
    PyObject_HEAD
    PyObject *arguments; /* the constructor's, from which the other objects are borrowed */
    PyTypeObject *cls;
    PyObject *name;
    tw_span wire_name; /* `name` as UTF-8 */
    int root;

    /* A record: a Struct or a dataclass. */
    const tw_type *record; /* set when the codec core defines its type */
    PyObject *fields, *defaults, *post_init;
    int has_number_tag; /* which only msgspec writes */
    tw_span head;       /* of a declared record that is an array: its length and its tag */
    field_slot *slots;  /* if the fields are all slots */

    PyObject *other_slots; /* the names of those that are no fields, if it is a dataclass */

    /* An object. So is an enum's member, and a record that does not travel as its fields. */
    PyObject *to_state, *from_state;
    const struct state_codec *state_codec; /* `to_state`, if it is one */

    /* A tensor or an ndarray. */
    PyObject *to_buffer, *from_buffer;
    int buffer_kind;
    PyObject *empty, *plain_dtypes; /* numpy's function, and by name the dtypes that C may fill */

    /* Worked out by core_describe, when the class first travels. */
    bool is_described;
    const tw_type *layout;      /* the type that names its fields or members, if it has one */
    tw_span entry, description; /* of that type in a frame's layout, if the core writes layouts */
    tw_span prefix;             /* of a record's frame, up to its fields */
    uint8_t pause;              /* see small.c */
    unsigned last_mapping;      /* where among the core's mappings to look first */
} binding;

/* Going through so many of an enum's members is quicker than asking Python. */
enum {
    FEW_MEMBERS = 32,
};

static inline size_t few_members(const tw_type *type)
{
    return type->choice_count < FEW_MEMBERS ? type->choice_count : FEW_MEMBERS;
}

/* Ties a record's binding to its type, once that is sealed in `types`. If memory is out, the
 * binding only lacks some of its shortcuts. */
void binding_set_record(binding *self, tw_types *types, const tw_type *record);

/* The binding of a record, an enum or a buffer type. */
static inline binding *binding_of(const tw_type *type)
{
    return type->user;
}

/* A copy for an array to keep. A tensor makes its own, from a list of addresses and sizes. */
static inline PyObject *bytes_for_adapter(tw_buffer_kind kind, tw_span data)
{
    if (kind != TW_BUFFER_TENSOR)
        return bytearray_of_span(data);
    return Py_BuildValue("[(Kn)]", (unsigned long long)(uintptr_t)data.data, (Py_ssize_t)data.size);
}

TW_INLINE PyObject **slot_at(PyObject *record, const field_slot *slot)
{
    return (PyObject **)(void *)((char *)record + slot->offset);
}

/* Returns a new reference. */
TW_INLINE PyObject *get_field(const binding *b, PyObject *record, size_t index)
{
    if (TW_LIKELY(b->slots && *slot_at(record, &b->slots[index])))
        return Py_NewRef(*slot_at(record, &b->slots[index]));
    return PyObject_GetAttr(record, PyTuple_GET_ITEM(b->fields, index));
}

/* Returns a new reference. The field must have a default. */
TW_INLINE PyObject *default_of(const binding *b, size_t index)
{
    PyObject *factory = PyTuple_GET_ITEM(b->defaults, index);
    const bool is_constant = PyTuple_Check(factory) && PyTuple_GET_SIZE(factory) == 1;
    return is_constant ? Py_NewRef(PyTuple_GET_ITEM(factory, 0)) : PyObject_CallNoArgs(factory);
}

/* Sets a field of a new record, frozen or not. Steals `value`, and fails if that is NULL. */
TW_INLINE bool init_field(const binding *b, PyObject *record, size_t index, PyObject *value)
{
    if (TW_UNLIKELY(!value))
        return false;
    if (TW_LIKELY(b->slots)) {
        Py_XSETREF(*slot_at(record, &b->slots[index]), value);
        return true;
    }
    int status = PyObject_GenericSetAttr(record, PyTuple_GET_ITEM(b->fields, index), value);
    Py_DECREF(value);
    return status == 0;
}

#endif
