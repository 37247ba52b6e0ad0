#include "transport/frame.h"

#include "base/descriptors.h"
#include "transport/frame_memory.h"
#include "transport/slots.h"
#include "transport/zmq/socket.h"

typedef struct frame_object {
    PyObject_HEAD
    frame_memory *memory;
    PyObject *slots; /* a tuple */
} frame_object;

/* Making one */

/* It has no bytes yet. This takes `slots`, which may be NULL after an error. */
static frame_object *new_frame(PyTypeObject *type, PyObject *slots)
{
    frame_object *self = slots ? PyObject_New(frame_object, type) : NULL;
    if (!self) {
        Py_XDECREF(slots);
        return NULL;
    }
    self->slots = slots;
    self->memory = frame_memory_new();
    if (!self->memory)
        Py_CLEAR(self);
    return self;
}

static void frame_dealloc(frame_object *self)
{
    frame_memory_abandon(self->memory);
    Py_DECREF(self->slots);
    free_instance(self);
}

static PyObject *frame_adopt(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    frame_object *self = new_frame(type, PyTuple_New(0));
    if (self && PyArg_ParseTuple(args, "w*", &self->memory->adopted)) {
        self->memory->frame.bytes = span_of_view(&self->memory->adopted);
        self->memory->is_private = true;
        return (PyObject *)self;
    }
    Py_XDECREF(self);
    return NULL;
}

PyObject *wrap_block(const module_state *state, tw_block *block, size_t size, PyObject *slots)
{
    frame_object *self = new_frame(state->frame_type, Py_NewRef(slots));
    if (self)
        self->memory->frame = (tw_frame){{tw_block_bytes(block), size}, .block = block};
    else
        tw_block_release(block);
    return (PyObject *)self;
}

static PyObject *wrap_slots(const module_state *state, tw_slots slots)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)slots.count);
    for (size_t i = 0; tuple && i < slots.count; i++) {
        tw_close(&slots.items[i].fd); /* Python passes on no slot that it has received */
        PyObject *slot = wrap_slot(state, &slots.items[i]);
        if (slot)
            PyTuple_SET_ITEM(tuple, (Py_ssize_t)i, slot);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static TW_NOINLINE PyObject *keep_received(const module_state *state, tw_frame *frame)
{
    frame_object *self = new_frame(state->frame_type, wrap_slots(state, frame->slots));
    if (!self)
        return NULL;
    frame_memory *memory = self->memory;
    if (frame->owner == &tw_zmq_transport) {
        tw_zmq_move_frame(&memory->frame, frame);
        memory->is_private = tw_zmq_is_private(&memory->frame);
    } else { /* a link has copied it to the heap */
        memory->frame = *frame;
        memory->is_private = true;
        frame->owner = NULL;
    }
    return (PyObject *)self;
}

PyObject *wrap_received(const module_state *state, tw_frame *frame)
{
    PyObject *result = TW_LIKELY(frame->bytes.size < TW_LARGE_BUFFER && frame->slots.count == 0)
                           ? bytes_of_span(frame->bytes)
                           : keep_received(state, frame);
    tw_frame_release(frame);
    return result;
}

/* Sending one */

bool unwrap_frame(const module_state *state, PyObject *object, outgoing_frame *out)
{
    if (PyObject_GetBuffer(object, &out->view, PyBUF_SIMPLE) < 0)
        return false;
    tw_frame *frame = &out->frame;
    *frame = (tw_frame){.bytes = span_of_view(&out->view), .slots.items = out->files};
    if (Py_IS_TYPE(object, state->frame_type)) {
        const frame_object *self = (frame_object *)object;
        frame->block = self->memory->frame.block;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(self->slots); i++)
            out->files[frame->slots.count++] = *file_of_slot(PyTuple_GET_ITEM(self->slots, i));
    }
    return true;
}

static PyObject *inline_slots(PyObject *module, PyObject *object)
{
    const module_state *state = PyModule_GetState(module);
    outgoing_frame out;
    if (PyBytes_CheckExact(object))
        return Py_NewRef(object);
    if (!unwrap_frame(state, object, &out))
        return NULL;
    const bool has_slots = out.frame.slots.count > 0;
    tw_error error = {0};
    const tw_span whole =
        has_slots ? tw_inlined(out.frame.bytes, out.frame.slots, &error) : out.frame.bytes;
    PyObject *result = error.status == TW_OK ? bytes_of_span(whole)
                                             : raise_core_error(state->decode_error, &error);
    if (has_slots)
        free((void *)whole.data);
    PyBuffer_Release(&out.view);
    return result;
}

PyMethodDef frame_functions[] = {{"inline_slots", inline_slots, METH_O, NULL}, {0}};

/* Reading one */

static Py_ssize_t frame_length(frame_object *self)
{
    return (Py_ssize_t)self->memory->frame.bytes.size;
}

static PyObject *frame_item(frame_object *self, Py_ssize_t index)
{
    if (index < 0 || index >= frame_length(self))
        return PyErr_Format(PyExc_IndexError, "a frame's index is out of range");
    return PyLong_FromLong(self->memory->frame.bytes.data[index]);
}

static int frame_get_buffer(frame_object *self, Py_buffer *view, int flags)
{
    const frame_memory *memory = self->memory;
    const bool is_read_only = !memory->is_private && !memory->frame.block;
    return PyBuffer_FillInfo(view, (PyObject *)self, (void *)memory->frame.bytes.data,
                             frame_length(self), is_read_only, flags);
}

static PyObject *frame_lend(frame_object *self, PyObject *args)
{
    unsigned long offset, size;
    if (!PyArg_ParseTuple(args, "kk", &offset, &size))
        return NULL;
    return frame_memory_lend(PyType_GetModuleState(Py_TYPE(self)), self->memory, offset, size);
}

static PyObject *frame_claim(frame_object *self, PyObject *args)
{
    tw_slot_part part;
    if (!PyArg_ParseTuple(args, "kkk", &part.token, &part.offset, &part.size))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(self->slots); i++) {
        PyObject *slot = PyTuple_GET_ITEM(self->slots, i);
        if (tw_slot_has(file_of_slot(slot)->ref, part))
            return claim_part(slot, part);
    }
    Py_RETURN_NONE;
}

static PyMethodDef frame_methods[] = {
    {"lend", AS_METHOD(frame_lend), METH_VARARGS, NULL},
    {"claim", AS_METHOD(frame_claim), METH_VARARGS, NULL},
    {0},
};

static PyMemberDef frame_members[] = {
    {"slots", T_OBJECT, offsetof(frame_object, slots), READONLY, NULL}, {0}};

static PyType_Slot frame_slots[] = {
    {Py_tp_new, frame_adopt},       {Py_tp_dealloc, frame_dealloc},
    {Py_sq_length, frame_length},   {Py_sq_item, frame_item},
    {Py_tp_methods, frame_methods}, {Py_bf_getbuffer, frame_get_buffer},
    {Py_tp_members, frame_members}, {0},
};

PyType_Spec frame_spec = {"tokenwire._core.Frame", sizeof(frame_object), 0, FINAL_TYPE,
                          frame_slots};
