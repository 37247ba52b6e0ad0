#include "sglang/router_host.h"

#include <time.h>

#include "codec/walk.h"

bool router_host_open(router_host *host, const char *libzmq_path, PyObject *callbacks)
{
    if (!libzmq_find(&host->zmq, libzmq_path))
        return false;
    host->zmq.msg_init(&host->received);
    host->callbacks = Py_NewRef(callbacks);
    return true;
}

void router_host_close(router_host *host)
{
    if (host->callbacks)
        host->zmq.msg_close(&host->received);
    Py_CLEAR(host->callbacks);
    Py_CLEAR(host->translation);
}

/* Sockets */

static tw_span received_frame(router_host *host)
{
    return (tw_span){host->zmq.msg_data(&host->received), host->zmq.msg_size(&host->received)};
}

static bool receive_frame(void *context, void *socket, tw_span *frame)
{
    router_host *host = context;
    if (host->zmq.msg_recv(&host->received, socket, ZMQ_DONTWAIT) < 0) {
        /* Or the last frame would stay in memory for as long as the router is idle. */
        host->zmq.msg_close(&host->received);
        host->zmq.msg_init(&host->received);
        return false;
    }
    *frame = received_frame(host);
    return true;
}

static bool wait_for_frame(void *context, void *const *sockets, size_t count, int milliseconds)
{
    router_host *host = context;
    zmq_poll_item items[TW_FLOW_COUNT];
    for (size_t i = 0; i < count; i++)
        items[i] = (zmq_poll_item){.socket = sockets[i], .events = ZMQ_POLLIN};
    host->wait_error = host->zmq.poll(items, (int)count, milliseconds) < 0 ? errno : 0;
    return host->wait_error == 0;
}

/* Sends the frame that was just received without copying it. Returns an errno, or 0. */
static int forward(router_host *host, void *socket)
{
    zmq_msg copy;
    host->zmq.msg_init(&copy);
    bool sent = host->zmq.msg_copy(&copy, &host->received) == 0 &&
                host->zmq.msg_send(&copy, socket, ZMQ_DONTWAIT) >= 0;
    int code = sent ? 0 : errno;
    host->zmq.msg_close(&copy);
    return code;
}

static tw_delivery send_frame(void *context, void *socket, tw_span frame, tw_error *error)
{
    router_host *host = context;
    int code;
    do {
        if (frame.data == received_frame(host).data)
            code = forward(host, socket);
        else
            code = host->zmq.send(socket, frame.data, frame.size, ZMQ_DONTWAIT) < 0 ? errno : 0;
    } while (code == EINTR);

    if (code == 0 || code == EAGAIN)
        return code == 0 ? TW_DELIVERED : TW_NO_PEER;
    tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot send: %s", host->zmq.strerror(code));
    return TW_UNDELIVERABLE;
}

static uint64_t read_clock(void *Py_UNUSED(context))
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * 1000 * 1000 + (uint64_t)now.tv_nsec;
}

/* Callbacks */

/* Moves the current exception into `error`. */
static void absorb_exception(tw_error *error)
{
    PyObject *exception = take_exception();
    PyObject *text = PyObject_Str(exception);
    const char *message = text ? PyUnicode_AsUTF8(text) : NULL;
    tw_error_set(error, TW_ERR_MALFORMED, 0, "%s",
                 message && *message ? message : Py_TYPE(exception)->tp_name);
    PyErr_Clear();
    Py_XDECREF(text);
    Py_DECREF(exception);
}

static void *connect_socket(void *context, const char *endpoint, tw_error *error)
{
    const router_host *host = context;
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *address = PyObject_CallMethod(host->callbacks, "connect", "s", endpoint);
    void *socket = address ? PyLong_AsVoidPtr(address) : NULL;
    if (PyErr_Occurred())
        absorb_exception(error);
    Py_XDECREF(address);
    PyGILState_Release(lock);
    return socket;
}

static bool translate(void *context, tw_span frame, tw_span *native, tw_error *error)
{
    router_host *host = context;
    PyGILState_STATE lock = PyGILState_Ensure();
    Py_XSETREF(host->translation, PyObject_CallMethod(host->callbacks, "to_native", "y#",
                                                      frame.data, (Py_ssize_t)frame.size));
    char *data;
    Py_ssize_t size;
    bool ok = host->translation && PyBytes_AsStringAndSize(host->translation, &data, &size) == 0;
    if (ok)
        *native = (tw_span){(const uint8_t *)data, (size_t)size};
    else
        absorb_exception(error);
    PyGILState_Release(lock);
    return ok;
}

static void write_log(void *context, tw_severity severity, const char *message)
{
    static const int levels[] = {
        [TW_SEVERITY_INFO] = 20, [TW_SEVERITY_WARNING] = 30, [TW_SEVERITY_ERROR] = 40};
    const router_host *host = context;
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(host->callbacks, "log", "is", levels[severity], message);
    if (!result)
        PyErr_WriteUnraisable(host->callbacks);
    Py_XDECREF(result);
    PyGILState_Release(lock);
}

const tw_router_io router_host_io = {
    .receive = receive_frame,
    .wait = wait_for_frame,
    .send = send_frame,
    .connect = connect_socket,
    .to_native = translate,
    .now = read_clock,
    .log = write_log,
};
