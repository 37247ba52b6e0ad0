/* The Link type: src/transport/link/link.h as Python sees it.
 *
 * A call first tries without waiting, and keeps the interpreter lock for that. So a link is found
 * in use only while another thread waits on it, and then this one would have to wait as well. */
#include "transport/link/link.h"

#include <unistd.h>

#include "base/clock.h"
#include "libzmq/libzmq.h"
#include "stats.h"
#include "transport/frame.h"
#include "transport/zmq/socket.h"

enum {
    NOBLOCK = 1, /* pyzmq's flag */
    LONGEST_ENDPOINT = 256,
};

typedef struct link_object {
    PyObject_HEAD
    tw_socket *socket;       /* NULL once it is closed */
    PyThread_type_lock lock; /* held by the thread that waits */
    pid_t owner;
    bool is_direct, is_waiting;
    char has_more;
    PyObject *weak_references;
} link_object;

static const module_state *state_of(const link_object *self)
{
    return PyType_GetModuleState(Py_TYPE(self));
}

static bool is_open(const link_object *self)
{
    return self->socket || PyErr_Format(PyExc_ValueError, "the channel is closed");
}

static bool is_inherited(const link_object *self)
{
    return getpid() != self->owner;
}

/* A forked child does not have the thread that was waiting. */
static bool is_in_use(const link_object *self)
{
    return self->is_waiting && !is_inherited(self);
}

static void *raise_link_error(const link_object *self, const tw_error *error)
{
    if (!is_open(self))
        return NULL;
    return raise_core_error(error->status == TW_ERR_ARGUMENT || is_inherited(self)
                                ? PyExc_ValueError
                            : self->is_direct ? PyExc_ConnectionError
                                              : PyExc_OSError,
                            error);
}

/* Opening */

/* Takes the socket in any case. */
static PyObject *wrap_link(PyObject *module, tw_socket *socket, bool is_direct,
                           const tw_error *error)
{
    PyTypeObject *type = ((module_state *)PyModule_GetState(module))->link_type;
    link_object *self = socket ? (link_object *)type->tp_alloc(type, 0) : NULL;
    if (self)
        self->lock = PyThread_allocate_lock();
    if (self && self->lock) {
        self->socket = socket;
        self->is_direct = is_direct;
        self->owner = getpid();
        return (PyObject *)self;
    }
    Py_XDECREF(self);
    tw_socket_close(socket);
    return socket ? PyErr_NoMemory()
                  : raise_core_error(
                        error->status == TW_ERR_ARGUMENT ? PyExc_ValueError : PyExc_OSError, error);
}

static tw_link_options options_of(int sends)
{
    return (tw_link_options){sends ? TW_PUSH : TW_PULL, .counters = &process_stats->counters};
}

static PyObject *open_link(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"sends", "keeps_track", "drains_at_exit", NULL};
    int sends, keeps_track = false, drains_at_exit = false;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "p|$pp", names, &sends, &keeps_track,
                                     &drains_at_exit) ||
        !check_libzmq())
        return NULL;
    tw_link_options options = options_of(sends);
    options.keeps_track = keeps_track;
    options.drains_at_exit = drains_at_exit;
    tw_error error = {0};
    return wrap_link(module, tw_link_open(&options, &error), false, &error);
}

static PyObject *link_over(PyObject *module, PyObject *args)
{
    void *handle;
    int sends;
    if (!PyArg_ParseTuple(args, "O&p", to_handle, &handle, &sends))
        return NULL;
    const tw_link_options options = options_of(sends);
    tw_error error = {0};
    tw_socket *zmq = tw_zmq_adopt(handle, options.pattern, &error);
    return wrap_link(module, tw_link_over(zmq, &options, &error), false, &error);
}

static PyObject *direct_link(PyObject *module, PyObject *args)
{
    int connection, sends;
    Py_ssize_t limit;
    if (!PyArg_ParseTuple(args, "ipn", &connection, &sends, &limit))
        return NULL;
    const tw_link_options options = options_of(sends);
    tw_error error = {0};
    return wrap_link(module, tw_link_direct(connection, (size_t)limit, &options, &error), true,
                     &error);
}

static PyObject *link_attach(link_object *self, PyObject *args)
{
    int binds;
    const char *endpoint;
    if (!PyArg_ParseTuple(args, "py", &binds, &endpoint) || !is_open(self))
        return NULL;
    tw_error error = {0};
    tw_socket *socket = self->socket;
    /* With keys, this waits for the verdict of a peer that may be a thread of this process. */
    PyThreadState *thread = PyEval_SaveThread();
    const bool ok = tw_link_transport.attach(socket, binds, endpoint, &error);
    PyEval_RestoreThread(thread);
    return ok ? Py_NewRef(Py_None) : raise_link_error(self, &error);
}

static PyObject *link_limit(link_object *self, PyObject *argument)
{
    Py_ssize_t messages;
    tw_error error = {0};
    if (!PyArg_Parse(argument, "n", &messages) || !is_open(self))
        return NULL;
    return tw_link_transport.limit(self->socket, (size_t)messages, &error)
               ? Py_NewRef(Py_None)
               : raise_link_error(self, &error);
}

static PyObject *link_linger(link_object *self, PyObject *argument)
{
    int milliseconds;
    if (!PyArg_Parse(argument, "i", &milliseconds) || !is_open(self))
        return NULL;
    tw_link_set_linger(self->socket, milliseconds);
    Py_RETURN_NONE;
}

static PyObject *link_stop_on(link_object *self, PyObject *argument)
{
    int fd;
    if (!PyArg_Parse(argument, "i", &fd) || !is_open(self))
        return NULL;
    return tw_link_stop_on(self->socket, fd) ? Py_NewRef(Py_None)
                                             : PyErr_SetFromErrno(PyExc_OSError);
}

/* Closing */

/* A signal's handler may close the link, so the socket is looked up again after each. */
static PyObject *drain(tw_socket *const *socket, bool is_exiting)
{
    tw_error error = {0};
    tw_status status = TW_ERR_INTERRUPTED;
    while (status == TW_ERR_INTERRUPTED && *socket) {
        tw_socket *link = *socket;
        PyThreadState *thread = PyEval_SaveThread();
        status = tw_link_drain(link, is_exiting, &error);
        PyEval_RestoreThread(thread);
        if (status == TW_ERR_INTERRUPTED && PyErr_CheckSignals() < 0)
            return NULL;
    }
    if (status == TW_OK || status == TW_ERR_INTERRUPTED)
        Py_RETURN_NONE;
    return raise_core_error(status == TW_ERR_TIMEOUT ? PyExc_TimeoutError : PyExc_ConnectionError,
                            &error);
}

static PyObject *link_drain_for_exit(link_object *self, PyObject *Py_UNUSED(unused))
{
    return drain(&self->socket, true);
}

/* Takes the socket from the link, once no thread waits on it. */
static tw_socket *take_socket(link_object *self)
{
    tw_socket *socket = self->socket;
    self->socket = NULL;
    if (socket && !is_inherited(self)) {
        tw_link_stop(socket);
        PyThreadState *thread = PyEval_SaveThread();
        (void)PyThread_acquire_lock(self->lock, WAIT_LOCK);
        PyThread_release_lock(self->lock);
        PyEval_RestoreThread(thread);
    }
    return socket;
}

static PyObject *link_close(link_object *self, PyObject *Py_UNUSED(unused))
{
    tw_socket *socket = take_socket(self);
    PyObject *result = drain(&socket, false);
    PyThreadState *thread = PyEval_SaveThread();
    tw_socket_close(socket);
    PyEval_RestoreThread(thread);
    return result;
}

static void link_dealloc(link_object *self)
{
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    tw_socket_close(self->socket);
    if (self->lock)
        PyThread_free_lock(self->lock);
    free_instance(self);
}

/* Sending and receiving */

TW_INLINE tw_status call(tw_socket *socket, bool sends, tw_frame *frame, int timeout,
                         tw_error *error)
{
    return sends ? tw_link_send(socket, frame, timeout, error)
                 : tw_link_receive(socket, frame, timeout, error);
}

/* One wait, for the link and then for its peer. Whoever closes the link waits for the lock. */
static tw_status wait_once(link_object *self, bool sends, tw_frame *frame, int timeout,
                           tw_error *error)
{
    PyThreadState *thread;
    if (self->is_waiting || !PyThread_acquire_lock(self->lock, NOWAIT_LOCK)) {
        thread = PyEval_SaveThread();
        const PyLockStatus status =
            PyThread_acquire_lock_timed(self->lock, timeout < 0 ? -1 : timeout * 1000LL, true);
        if (status == PY_LOCK_ACQUIRED)
            PyThread_release_lock(self->lock);
        PyEval_RestoreThread(thread);
        return status == PY_LOCK_FAILURE ? TW_ERR_TIMEOUT : TW_ERR_INTERRUPTED;
    }
    tw_socket *socket = self->socket;
    self->is_waiting = true;
    thread = PyEval_SaveThread();
    const tw_status status = call(socket, sends, frame, timeout, error);
    PyEval_RestoreThread(thread);
    self->is_waiting = false;
    PyThread_release_lock(self->lock);
    return status;
}

/* TW_OK, TW_ERR_TIMEOUT, or any other with an exception. */
TW_INLINE tw_status transfer(link_object *self, bool sends, tw_frame *frame, int timeout)
{
    if (!is_open(self))
        return TW_ERR_ARGUMENT;
    tw_error error;
    tw_error_clear(&error);
    tw_status status =
        is_in_use(self) ? TW_ERR_TIMEOUT : call(self->socket, sends, frame, TW_NO_WAIT, &error);
    if (status == TW_ERR_TIMEOUT && timeout != 0) {
        const uint64_t start = tw_now();
        do {
            status = wait_once(self, sends, frame, tw_time_left(start, timeout), &error);
        } while (status == TW_ERR_INTERRUPTED && PyErr_CheckSignals() == 0 && is_open(self));
    }
    if (status != TW_OK && status != TW_ERR_TIMEOUT && status != TW_ERR_INTERRUPTED)
        raise_link_error(self, &error);
    return status;
}

static bool optional_int(PyObject *const *args, Py_ssize_t count, Py_ssize_t index, int *value)
{
    const long number = index < count ? PyLong_AsLong(args[index]) : *value;
    *value = number > INT_MAX ? INT_MAX : (int)number;
    return number != -1 || !PyErr_Occurred();
}

static PyObject *link_send(link_object *self, PyObject *const *args, Py_ssize_t count)
{
    int timeout = TW_FOREVER, more = false;
    outgoing_frame out;
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "send() takes a frame");
    if (!optional_int(args, count, 1, &timeout) || !optional_int(args, count, 2, &more) ||
        !unwrap_frame(state_of(self), args[0], &out))
        return NULL;
    out.frame.more = more;
    const tw_status status = transfer(self, true, &out.frame, timeout);
    PyBuffer_Release(&out.view);
    return status == TW_OK || status == TW_ERR_TIMEOUT ? PyBool_FromLong(status == TW_OK) : NULL;
}

static PyObject *link_receive(link_object *self, PyObject *const *args, Py_ssize_t count)
{
    int timeout = TW_FOREVER;
    if (!optional_int(args, count, 0, &timeout))
        return NULL;
    tw_frame frame;
    const tw_status status = transfer(self, false, &frame, timeout);
    if (status != TW_OK)
        return status == TW_ERR_TIMEOUT ? Py_NewRef(Py_None) : NULL;
    self->has_more = (char)frame.more;
    return wrap_received(state_of(self), &frame);
}

/* It takes the socket, since pyzmq makes each access to an attribute slow. */
static PyObject *raise_if_empty(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    const module_state *state = PyModule_GetState(module);
    int flags = 0;
    if (count != 4)
        return PyErr_Format(PyExc_TypeError, "raise_if_empty() takes four arguments");
    if (args[2] != (PyObject *)Py_TYPE(args[0]) || !optional_int(args, count, 1, &flags) ||
        !(flags & NOBLOCK))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    PyObject *members = PyObject_GenericGetDict(args[0], NULL);
    if (!members)
        return NULL;
    const link_object *self = (link_object *)PyDict_GetItemWithError(members, state->str_link);
    Py_DECREF(members);
    tw_error ignored;
    tw_error_clear(&ignored);
    if (self && Py_TYPE(self) == state->link_type && self->socket && !self->is_waiting &&
        call(self->socket, false, NULL, TW_NO_WAIT, &ignored) == TW_ERR_TIMEOUT)
        PyErr_SetNone(args[3]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* State */

static PyObject *link_poll(link_object *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(!self->socket || (!is_in_use(self) && tw_link_poll(self->socket)));
}

static PyObject *link_dismiss(link_object *self, PyObject *Py_UNUSED(unused))
{
    if (self->socket && !self->is_waiting)
        tw_link_dismiss(self->socket);
    Py_RETURN_NONE;
}

static PyObject *link_count(link_object *self, PyObject *Py_UNUSED(unused))
{
    if (!is_open(self))
        return NULL;
    const tw_link_totals t = tw_link_count(self->socket);
    return tuple_of_numbers((uint64_t[]){t.messages, t.bytes, t.waiting, t.linked}, 4);
}

static PyObject *link_last_endpoint(link_object *self, void *Py_UNUSED(closure))
{
    char endpoint[LONGEST_ENDPOINT];
    if (!is_open(self))
        return NULL;
    return tw_link_last_endpoint(self->socket, endpoint, sizeof endpoint)
               ? PyUnicode_DecodeFSDefault(endpoint)
               : Py_NewRef(Py_None);
}

static PyObject *link_fileno(link_object *self, PyObject *Py_UNUSED(unused))
{
    return is_open(self) ? PyLong_FromLong(tw_link_descriptor(self->socket)) : NULL;
}

static PyObject *link_lend(link_object *self, PyObject *Py_UNUSED(unused))
{
    if (!is_open(self))
        return NULL;
    tw_link_pass_slots_on(self->socket);
    return PyLong_FromVoidPtr(self->socket);
}

static PyObject *link_takes_slots(link_object *self, void *Py_UNUSED(closure))
{
    const tw_link_way way = self->socket ? tw_link_find_way(self->socket) : TW_WAY_ZMQ;
    return way == TW_WAY_UNKNOWN ? Py_NewRef(Py_None) : PyBool_FromLong(way == TW_WAY_PIPE);
}

static PyObject *link_unread(link_object *self, void *Py_UNUSED(closure))
{
    pid_t receiver = 0;
    const size_t bytes = self->socket ? tw_link_unread(self->socket, &receiver) : 0;
    return Py_BuildValue("ik", receiver, bytes);
}

static PyMethodDef link_methods[] = {
    {"send", AS_METHOD(link_send), METH_FASTCALL, NULL},
    {"receive", AS_METHOD(link_receive), METH_FASTCALL, NULL},
    {"poll", AS_METHOD(link_poll), METH_NOARGS, NULL},
    {"fileno", AS_METHOD(link_fileno), METH_NOARGS, NULL},
    {"attach", AS_METHOD(link_attach), METH_VARARGS, NULL},
    {"limit", AS_METHOD(link_limit), METH_O, NULL},
    {"linger", AS_METHOD(link_linger), METH_O, NULL},
    {"stop_on", AS_METHOD(link_stop_on), METH_O, NULL},
    {"dismiss", AS_METHOD(link_dismiss), METH_NOARGS, NULL},
    {"count", AS_METHOD(link_count), METH_NOARGS, NULL},
    {"lend", AS_METHOD(link_lend), METH_NOARGS, NULL},
    {"drain_for_exit", AS_METHOD(link_drain_for_exit), METH_NOARGS, NULL},
    {"close", AS_METHOD(link_close), METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef link_properties[] = {
    {.name = "last_endpoint", .get = (getter)link_last_endpoint},
    {.name = "takes_slots", .get = (getter)link_takes_slots},
    {.name = "unread", .get = (getter)link_unread},
    {0},
};

static PyMemberDef link_members[] = {
    {"has_more", T_BOOL, offsetof(link_object, has_more), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(link_object, weak_references), READONLY, NULL},
    {0},
};

static PyType_Slot link_slots[] = {{Py_tp_dealloc, link_dealloc},
                                   {Py_tp_methods, link_methods},
                                   {Py_tp_getset, link_properties},
                                   {Py_tp_members, link_members},
                                   {0}};

PyType_Spec link_spec = {"tokenwire._core.Link", sizeof(link_object), 0,
                         FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, link_slots};

PyMethodDef link_functions[] = {
    {"raise_if_empty", AS_METHOD(raise_if_empty), METH_FASTCALL, NULL},
    {"open_link", AS_METHOD(open_link), METH_VARARGS | METH_KEYWORDS, NULL},
    {"link_over", link_over, METH_VARARGS, NULL},
    {"direct_link", direct_link, METH_VARARGS, NULL},
    {0},
};
