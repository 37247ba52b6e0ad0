/* Slots for frames that ZeroMQ carries. See tokenwire/_mailbox.py.
 *
 * A sender makes a connection for each frame, hands its slots over and hangs up. The connection
 * waits with them in the listener's queue, so neither end keeps anything about the other. */
#include "transport/slots.h"

#include <errno.h>
#include <sys/socket.h>

#include "shm/handover.h"
#include "shm/memory.h"
#include "stats.h"
#include "transport/link/address.h"

typedef struct mailbox_object {
    PyObject_HEAD
    PyObject *endpoint; /* bytes */
    int listener;
    int spares[2]; /* for a connection and for a slot */
} mailbox_object;

static PyObject *mailbox_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *endpoint;
    if (!PyArg_ParseTuple(args, "S", &endpoint))
        return NULL;
    mailbox_object *self = (mailbox_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->endpoint = Py_NewRef(endpoint);
    self->spares[0] = tw_open_spare();
    self->spares[1] = tw_open_spare();
    self->listener = tw_address_listen(PyBytes_AS_STRING(endpoint), TW_SERVICE_SLOTS);
    if (self->listener >= 0)
        return (PyObject *)self;
    PyErr_SetFromErrno(PyExc_OSError);
    Py_DECREF(self);
    return NULL;
}

static void mailbox_dealloc(mailbox_object *self)
{
    tw_close(&self->listener);
    tw_close(&self->spares[0]);
    tw_close(&self->spares[1]);
    Py_DECREF(self->endpoint);
    free_instance(self);
}

static PyObject *mailbox_take(mailbox_object *self, PyObject *Py_UNUSED(unused))
{
    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    const char *endpoint = PyBytes_AS_STRING(self->endpoint);
    int connection = tw_address_accept(self->listener, endpoint);
    const bool is_short = connection < 0 && errno != EAGAIN;
    const size_t limit = is_short ? tw_begin_shortage(&self->spares[0]) : 0;
    if (is_short)
        connection = tw_address_accept(self->listener, endpoint);
    PyObject *slots = connection < 0 ? Py_NewRef(Py_None) : PyList_New(0);
    /* A sender that has not finished now fails, and puts the bytes in its frame. */
    const bool is_open = connection >= 0 && shutdown(connection, SHUT_RD) == 0;
    for (tw_slot_file file; is_open && slots && PyList_GET_SIZE(slots) < TW_MAX_SLOTS;) {
        if (tw_take_slot(connection, &self->spares[1], &file) != TW_HANDED || !file.data)
            break;
        tw_close(&file.fd);
        PyObject *slot = wrap_slot(state, &file);
        if (!slot || PyList_Append(slots, slot) < 0)
            Py_CLEAR(slots);
        Py_XDECREF(slot);
    }
    tw_close(&connection);
    if (is_short)
        tw_end_shortage(&self->spares[0], limit);
    return slots;
}

static PyMethodDef mailbox_methods[] = {{"take", AS_METHOD(mailbox_take), METH_NOARGS, NULL}, {0}};

static PyType_Slot mailbox_slots[] = {{Py_tp_new, mailbox_new},
                                      {Py_tp_dealloc, mailbox_dealloc},
                                      {Py_tp_methods, mailbox_methods},
                                      {0}};

PyType_Spec mailbox_spec = {"tokenwire._core.Mailbox", sizeof(mailbox_object), 0, FINAL_TYPE,
                            mailbox_slots};

static PyObject *post_slots(PyObject *module, PyObject *args)
{
    const char *endpoint;
    PyObject *frame, *owner;
    tw_slot_file files[TW_MAX_SLOTS];
    tw_slots slots = {.items = files};
    if (!PyArg_ParseTuple(args, "yO", &endpoint, &frame) ||
        !unwrap_slots(PyModule_GetState(module), frame, &slots, &owner))
        return NULL;
    int connection = tw_address_dial(endpoint, TW_SERVICE_SLOTS);
    bool ok = connection >= 0;
    uint64_t bytes = 0;
    for (size_t i = 0; ok && i < slots.count; i++) {
        ok = tw_hand_slot(connection, &slots.items[i]);
        bytes += slots.items[i].ref.size;
    }
    tw_count(&process_stats->counters.pooled_bytes, ok ? bytes : 0);
    tw_close(&connection);
    Py_XDECREF(owner);
    return PyBool_FromLong(ok);
}

PyMethodDef mailbox_functions[] = {{"post_slots", post_slots, METH_VARARGS, NULL}, {0}};
