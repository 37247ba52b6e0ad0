#include "sglang/router_host.h"

#include "base/clock.h"
#include "codec/walk.h"

void absorb_exception(tw_error *error)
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

static tw_socket *connect_worker(tw_host *base, const char *endpoint, tw_error *error)
{
    const router_host *host = (router_host *)base;
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *address = PyObject_CallMethod(host->callbacks, "connect", "s", endpoint);
    tw_socket *socket = address ? PyLong_AsVoidPtr(address) : NULL;
    if (PyErr_Occurred())
        absorb_exception(error);
    Py_XDECREF(address);
    PyGILState_Release(lock);
    return socket;
}

/* Ends a call whose result is not needed, and gives back the lock. */
static void finish_call(const router_host *host, PyObject *result, PyGILState_STATE lock)
{
    if (!result)
        PyErr_WriteUnraisable(host->callbacks);
    Py_XDECREF(result);
    PyGILState_Release(lock);
}

static void disconnect_worker(tw_host *base, tw_socket *socket)
{
    const router_host *host = (router_host *)base;
    const size_t address = (size_t)socket;
    PyGILState_STATE lock = PyGILState_Ensure();
    finish_call(host, PyObject_CallMethod(host->callbacks, "disconnect", "k", address), lock);
}

static bool translate(tw_host *base, tw_span frame, tw_span *native, tw_error *error)
{
    router_host *host = (router_host *)base;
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

static void write_log(tw_host *base, tw_severity severity, const char *message)
{
    static const int levels[] = {
        [TW_SEVERITY_INFO] = 20, [TW_SEVERITY_WARNING] = 30, [TW_SEVERITY_ERROR] = 40};
    const router_host *host = (router_host *)base;
    PyGILState_STATE lock = PyGILState_Ensure();
    finish_call(host, PyObject_CallMethod(host->callbacks, "log", "is", levels[severity], message),
                lock);
}

void router_host_open(router_host *host, PyObject *callbacks, tw_limits limits, double timeout)
{
    host->callbacks = Py_NewRef(callbacks);
    host->base = (tw_host){
        .connect = connect_worker,
        .disconnect = disconnect_worker,
        .to_native = translate,
        .log = write_log,
        .now = tw_now,
        .sleep = tw_sleep,
        .limits = limits,
        .patience = (uint64_t)(timeout * 1000) * TW_MS,
    };
}

void router_host_close(router_host *host)
{
    Py_CLEAR(host->callbacks);
    Py_CLEAR(host->translation);
}
