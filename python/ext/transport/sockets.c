/* Sends and receives that do not wait, on a pyzmq socket's own handle.
 *
 * pyzmq reports an empty queue by raising, and on an asyncio socket through a future, either of
 * which costs more than decoding a batch. These only say whether they succeeded. After a failure
 * the caller asks pyzmq, which waits or raises as it should. See tokenwire/_frames.py. */
#include <errno.h>

#include "transport/libzmq.h"

typedef struct sockets {
    PyObject_HEAD
    libzmq zmq;
} sockets;

static PyObject *sockets_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    const char *path;
    sockets *self = PyArg_ParseTuple(args, "s", &path) ? (sockets *)type->tp_alloc(type, 0) : NULL;
    if (self && !libzmq_find(&self->zmq, path))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *sockets_receive(sockets *self, PyObject *handle)
{
    void *socket = PyLong_AsVoidPtr(handle);
    if (!socket)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    zmq_msg message;
    self->zmq.msg_init(&message);
    PyObject *result;
    if (self->zmq.msg_recv(&message, socket, ZMQ_DONTWAIT) >= 0)
        result =
            bytes_of_span((tw_span){self->zmq.msg_data(&message), self->zmq.msg_size(&message)});
    else
        result = Py_NewRef(errno == EAGAIN ? Py_False : Py_None);
    self->zmq.msg_close(&message);
    return result;
}

static PyObject *sockets_send(sockets *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2 || !PyBytes_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "send() takes a socket's handle and bytes");
    void *socket = PyLong_AsVoidPtr(args[0]);
    if (!socket)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
    tw_span frame = span_of_bytes(args[1]);
    PyThreadState *thread = PyEval_SaveThread();
    int sent = self->zmq.send(socket, frame.data, frame.size, ZMQ_DONTWAIT);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(sent >= 0);
}

static PyMethodDef methods[] = {
    {"receive", AS_METHOD(sockets_receive), METH_O, NULL},
    {"send", AS_METHOD(sockets_send), METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, sockets_new},
    {Py_tp_dealloc, free_instance},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec sockets_spec = {
    .name = "tokenwire._core.Sockets",
    .basicsize = sizeof(sockets),
    .flags = FINAL_TYPE,
    .slots = slots,
};
