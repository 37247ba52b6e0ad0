#include "transport/slots.h"

#include <sys/queue.h>

#include "base/descriptors.h"
#include "base/huge_pages.h"

/* A process can have about 65,000 mappings, and needs most of them for other things. */
enum {
    MAX_MAPPED = 8192,
};

/* Tensors and arrays keep it alive as the owner of their memory. */
typedef struct slot_object {
    PyObject_HEAD
    tw_slot_file file;
    uint64_t claimed; /* bytes */
    LIST_ENTRY(slot_object) among_mapped;
} slot_object;

/* Under the interpreter lock. */
static LIST_HEAD(, slot_object) mapped;
static size_t mapped_count;

PyObject *wrap_slot(const module_state *state, tw_slot_file *file)
{
    slot_object *self = PyObject_New(slot_object, state->slot_type);
    if (self) {
        self->file = *file;
        self->claimed = 0;
        *file = (tw_slot_file){.fd = -1};
        LIST_INSERT_HEAD(&mapped, self, among_mapped);
        mapped_count++;
    }
    tw_slot_close(file);
    return (PyObject *)self;
}

const tw_slot_file *file_of_slot(PyObject *slot)
{
    return &((slot_object *)slot)->file;
}

static void slot_dealloc(slot_object *self)
{
    tw_slot_close(&self->file);
    LIST_REMOVE(self, among_mapped);
    mapped_count--;
    free_instance(self);
}

static int slot_get_buffer(slot_object *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->file.data,
                             (Py_ssize_t)self->file.ref.size, 0, flags);
}

static PyObject *copy_of_part(const slot_object *self, tw_slot_part part)
{
    PyObject *copy = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)part.size);
    if (copy) {
        tw_will_fill(PyByteArray_AS_STRING(copy), part.size);
        memcpy(PyByteArray_AS_STRING(copy), self->file.data + part.offset, part.size);
    }
    return copy;
}

static PyObject *view_of_part(PyObject *slot, tw_slot_part part)
{
    PyObject *whole = PyMemoryView_FromObject(slot);
    const Py_ssize_t start = (Py_ssize_t)part.offset, end = start + (Py_ssize_t)part.size;
    PyObject *view = whole ? PySequence_GetSlice(whole, start, end) : NULL;
    Py_XDECREF(whole);
    return view;
}

PyObject *claim_part(PyObject *slot, tw_slot_part part)
{
    slot_object *self = (slot_object *)slot;
    if (part.size > self->file.ref.size - self->claimed)
        Py_RETURN_NONE;
    self->claimed += part.size;
    tw_close(&self->file.fd);
    if (tw_is_spilled(self->file.ref) || mapped_count > MAX_MAPPED ||
        part.offset % TW_PART_ALIGNMENT)
        return copy_of_part(self, part);
    return part.size == self->file.ref.size ? Py_NewRef(slot) : view_of_part(slot, part);
}

static PyMemberDef slot_members[] = {
    {"token", T_ULONG, offsetof(slot_object, file.ref.token), READONLY, NULL}, {0}};

static PyType_Slot slot_slots[] = {{Py_tp_dealloc, slot_dealloc},
                                   {Py_bf_getbuffer, slot_get_buffer},
                                   {Py_tp_members, slot_members},
                                   {0}};

PyType_Spec slot_spec = {"tokenwire._core.Slot", sizeof(slot_object), 0,
                         FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slot_slots};

static PyObject *is_in_slot(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const uintptr_t address = PyLong_AsSize_t(argument);
    if (PyErr_Occurred())
        return NULL;
    const slot_object *slot = LIST_FIRST(&mapped);
    while (slot && address - (uintptr_t)slot->file.data >= slot->file.ref.size)
        slot = LIST_NEXT(slot, among_mapped);
    return PyBool_FromLong(slot != NULL);
}

PyMethodDef slot_functions[] = {{"is_in_slot", is_in_slot, METH_O, NULL}, {0}};
