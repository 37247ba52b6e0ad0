#include "transport/slots.h"

#include "base/huge_pages.h"
#include "shm/memory.h"

/* A process can have about 65,000 mappings, and needs most of them for other things. */
enum {
    MAX_MAPPED = 8192,
};

/* Tensors and arrays keep it alive as the owner of their memory. */
typedef struct slot_object {
    PyObject_HEAD
    tw_slot_file file;
} slot_object;

static size_t mapped; /* under the interpreter lock */

PyObject *wrap_slot(const module_state *state, tw_slot_file *file)
{
    slot_object *self = PyObject_New(slot_object, state->slot_type);
    if (self) {
        self->file = *file;
        *file = (tw_slot_file){.fd = -1};
        mapped++;
    }
    tw_slot_close(file);
    return (PyObject *)self;
}

tw_slot_ref ref_of_slot(PyObject *slot)
{
    return ((slot_object *)slot)->file.ref;
}

static void slot_dealloc(slot_object *self)
{
    tw_slot_close(&self->file);
    mapped--;
    free_instance(self);
}

static int slot_get_buffer(slot_object *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->file.data,
                             (Py_ssize_t)self->file.ref.size, 0, flags);
}

static Py_ssize_t slot_length(slot_object *self)
{
    return (Py_ssize_t)self->file.ref.size;
}

static PyObject *slot_keep(slot_object *self, PyObject *Py_UNUSED(unused))
{
    tw_close(&self->file.fd);
    return mapped > MAX_MAPPED ? PyByteArray_FromObject((PyObject *)self) : Py_NewRef(self);
}

static PyMethodDef slot_methods[] = {{"keep", AS_METHOD(slot_keep), METH_NOARGS, NULL}, {0}};

static PyMemberDef slot_members[] = {
    {"token", T_ULONG, offsetof(slot_object, file.ref.token), READONLY, NULL}, {0}};

static PyType_Slot slot_slots[] = {
    {Py_tp_dealloc, slot_dealloc}, {Py_bf_getbuffer, slot_get_buffer}, {Py_sq_length, slot_length},
    {Py_tp_methods, slot_methods}, {Py_tp_members, slot_members},      {0},
};

PyType_Spec slot_spec = {"tokenwire._core.Slot", sizeof(slot_object), 0,
                         FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slot_slots};

/* Frames */

static PyObject *copy_frame(tw_span bytes)
{
    PyObject *copy = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes.size);
    if (copy && bytes.size > 0) {
        tw_will_fill(PyBytes_AS_STRING(copy), bytes.size);
        memcpy(PyBytes_AS_STRING(copy), bytes.data, bytes.size);
    }
    return copy;
}

PyObject *wrap_frame(const module_state *state, tw_span bytes, tw_slots slots)
{
    if (slots.count == 0)
        return copy_frame(bytes);
    PyObject *list = PyList_New((Py_ssize_t)slots.count);
    for (size_t i = 0; list && i < slots.count; i++) {
        tw_close(&slots.items[i].fd); /* Python passes on no slot that it has received */
        PyObject *slot = wrap_slot(state, &slots.items[i]);
        if (slot)
            PyList_SET_ITEM(list, (Py_ssize_t)i, slot);
        else
            Py_CLEAR(list);
    }
    return list ? PyObject_CallFunction(state->pooled_frame_type, "y#N", bytes.data,
                                        (Py_ssize_t)bytes.size, list)
                : NULL;
}

bool unwrap_slots(const module_state *state, PyObject *frame, tw_slots *slots, PyObject **owner)
{
    slots->count = 0;
    *owner = NULL;
    if (!Py_IS_TYPE(frame, (PyTypeObject *)state->pooled_frame_type))
        return true;
    PyObject *list = PyObject_GetAttrString(frame, "slots");
    *owner = list ? PySequence_Tuple(list) : NULL;
    Py_XDECREF(list);
    while (*owner && slots->count < (size_t)PyTuple_GET_SIZE(*owner)) {
        PyObject *slot = PyTuple_GET_ITEM(*owner, slots->count);
        if (slots->count < TW_MAX_SLOTS && Py_IS_TYPE(slot, state->slot_type)) {
            slots->items[slots->count++] = ((slot_object *)slot)->file;
        } else {
            PyErr_Format(PyExc_TypeError, "a frame has slots, and at most %d", TW_MAX_SLOTS);
            Py_CLEAR(*owner);
        }
    }
    return *owner != NULL;
}

static PyObject *inline_slots(PyObject *module, PyObject *frame)
{
    const module_state *state = PyModule_GetState(module);
    tw_slot_file files[TW_MAX_SLOTS];
    tw_slots slots = {.items = files};
    PyObject *owner;
    if (!unwrap_slots(state, frame, &slots, &owner))
        return NULL;
    if (!owner)
        return Py_NewRef(frame);
    tw_error error = {0};
    const tw_span whole = tw_inlined(span_of_bytes(frame), slots, &error);
    PyObject *result =
        whole.data ? bytes_of_span(whole) : raise_core_error(state->decode_error, &error);
    free((void *)whole.data);
    Py_DECREF(owner);
    return result;
}

PyMethodDef slot_functions[] = {{"inline_slots", inline_slots, METH_O, NULL}, {0}};
