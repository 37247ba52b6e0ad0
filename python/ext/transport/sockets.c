/* Sends and receives on a pyzmq socket's own handle.
 *
 * pyzmq copies a frame, and reports an empty queue by raising, or on an asyncio socket through a
 * future, either of which costs more than decoding a batch. These only say whether they succeeded.
 * After a failure the caller asks pyzmq, which waits or raises as it should. See
 * _transport/_frames.py. */
#include "libzmq/libzmq.h"
#include "transport/frame.h"
#include "transport/zmq/libzmq.h"
#include "transport/zmq/socket.h"

/* Gives up if a signal's handler raises. */
static tw_status wait_for_frame(tw_socket *socket, tw_frame *frame, int flags, tw_error *error)
{
    tw_status status;
    do {
        PyThreadState *thread = PyEval_SaveThread();
        status = tw_zmq_receive_as_set(socket, frame, flags, error);
        PyEval_RestoreThread(thread);
    } while (status == TW_ERR_INTERRUPTED && PyErr_CheckSignals() == 0);
    return status;
}

static bool parse_call(PyObject *const *args, Py_ssize_t count, Py_ssize_t least,
                       tw_zmq_borrowed *socket, int *flags)
{
    *socket = tw_zmq_borrow(NULL);
    if (count < least)
        return PyErr_Format(PyExc_TypeError, "it takes at least %zd arguments", least);
    *flags = (int)PyLong_AsLong(args[1]);
    return to_handle(args[0], (void *)&socket->handle);
}

static PyObject *try_receive(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    tw_zmq_borrowed socket;
    int flags = 0;
    if (!parse_call(args, count, 2, &socket, &flags))
        return NULL;
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_frame frame;
    const tw_status status = (flags & ZMQ_DONTWAIT ? tw_zmq_receive_as_set : wait_for_frame)(
        &socket.base, &frame, flags, &ignored);
    if (status == TW_OK)
        return wrap_received(PyModule_GetState(module), &frame);
    return PyErr_Occurred() ? NULL : Py_NewRef(status == TW_ERR_TIMEOUT ? Py_False : Py_None);
}

/* Returns 1, 0 if ZeroMQ has not taken it, or -1 on an error. */
static int send_part(const module_state *state, tw_socket *socket, PyObject *part, bool more)
{
    outgoing_frame out;
    if (!unwrap_frame(state, part, &out))
        return -1;
    out.frame.more = more;
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_status status;
    PyThreadState *thread = PyEval_SaveThread();
    do {
        status = tw_zmq_transport.send(socket, &out.frame, TW_NO_WAIT, &ignored);
    } while (status == TW_ERR_INTERRUPTED);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&out.view);
    return status == TW_OK;
}

/* ZeroMQ takes all the parts of a message if it takes the first. */
static PyObject *try_send(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    tw_zmq_borrowed socket;
    int flags = 0, sent = parse_call(args, count, 3, &socket, &flags) ? 1 : -1;
    for (Py_ssize_t i = 2; sent > 0 && i < count; i++)
        sent = send_part(PyModule_GetState(module), &socket.base, args[i],
                         i + 1 < count || flags & ZMQ_SNDMORE);
    return sent < 0 ? NULL : PyBool_FromLong(sent);
}

PyMethodDef socket_functions[] = {
    {"try_receive", AS_METHOD(try_receive), METH_FASTCALL, NULL},
    {"try_send", AS_METHOD(try_send), METH_FASTCALL, NULL},
    {0},
};
