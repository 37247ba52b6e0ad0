/* Sends and receives that do not wait, on a pyzmq socket's own handle.
 *
 * pyzmq reports an empty queue by raising, and on an asyncio socket through a future, either of
 * which costs more than decoding a batch. These only say whether they succeeded. After a failure
 * the caller asks pyzmq, which waits or raises as it should. See _transport/_frames.py. */
#include "libzmq/libzmq.h"
#include "module.h"
#include "transport/zmq/socket.h"

static PyObject *try_receive(PyObject *Py_UNUSED(module), PyObject *address)
{
    tw_zmq_borrowed socket = tw_zmq_borrow(NULL);
    if (!to_handle(address, (void *)&socket.handle))
        return NULL;
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_frame frame;
    const tw_status status = tw_zmq_transport.receive(&socket.base, &frame, TW_NO_WAIT, &ignored);
    if (status != TW_OK)
        return Py_NewRef(status == TW_ERR_TIMEOUT ? Py_False : Py_None);
    PyObject *bytes = bytes_of_span(frame.bytes);
    tw_zmq_transport.release(&frame);
    return bytes;
}

static PyObject *try_send(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 2 || !PyBytes_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "try_send() takes a socket's handle and bytes");
    tw_zmq_borrowed socket = tw_zmq_borrow(NULL);
    if (!to_handle(args[0], (void *)&socket.handle))
        return NULL;
    tw_error ignored;
    tw_error_clear(&ignored);
    const tw_frame frame = {.bytes = span_of_bytes(args[1])};
    PyThreadState *thread = PyEval_SaveThread();
    const tw_status status = tw_zmq_transport.send(&socket.base, &frame, TW_NO_WAIT, &ignored);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(status == TW_OK);
}

PyMethodDef socket_functions[] = {
    {"try_receive", try_receive, METH_O, NULL},
    {"try_send", AS_METHOD(try_send), METH_FASTCALL, NULL},
    {0},
};
