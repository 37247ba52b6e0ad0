/* TOKENWIRE_CURVE for sockets that pyzmq has opened: Python's view of curve.h, zap.h and monitor.h.
 * _core.pyi describes each function. */
#include "libzmq/libzmq.h"
#include "module.h"

#include "transport/zmq/curve.h"
#include "transport/zmq/keys.h"
#include "transport/zmq/monitor.h"
#include "transport/zmq/zap.h"

#define MONITOR_NAME "tokenwire.monitor"

static PyObject *checked_key_folder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    char folder[PATH_MAX];
    tw_error error = {0};
    if (!check_libzmq())
        return NULL;
    return tw_find_key_folder(folder, &error) && tw_check_key_folder(folder, &error)
               ? PyBytes_FromString(folder)
               : raise_core_error(PyExc_ValueError, &error);
}

static PyObject *secure(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *folder, *endpoint;
    void *context, *socket;
    int binds;
    tw_error error = {0};
    if (!PyArg_ParseTuple(args, "yO&O&ps", &folder, to_handle, &context, to_handle, &socket, &binds,
                          &endpoint))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread(); /* the ZAP handler may be waiting for the GIL */
    const bool is_secure = tw_secure_with(folder, context, socket, binds, endpoint, &error);
    PyEval_RestoreThread(thread);
    return is_secure ? Py_NewRef(Py_None) : raise_core_error(PyExc_ValueError, &error);
}

/* Servers. The ZAP handler's thread can outlive the interpreter, and then admits nobody. */

static bool ask_judge(void *judge, tw_span domain, tw_span address, bool is_allowed)
{
    if (!Py_IsInitialized())
        return false;
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *verdict =
        PyObject_CallFunction(judge, "y#s#O", domain.data, (Py_ssize_t)domain.size, address.data,
                              (Py_ssize_t)address.size, is_allowed ? Py_True : Py_False);
    if (!verdict)
        PyErr_WriteUnraisable(judge);
    const bool admits = verdict == Py_True;
    Py_XDECREF(verdict);
    PyGILState_Release(lock);
    return admits;
}

static void release_judge(void *judge)
{
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE lock = PyGILState_Ensure();
    Py_DECREF(judge);
    PyGILState_Release(lock);
}

static PyObject *judge_clients(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *folder;
    void *context;
    PyObject *callable;
    tw_error error = {0};
    if (!PyArg_ParseTuple(args, "yO&O", &folder, to_handle, &context, &callable))
        return NULL;
    const tw_zap_judge judge = {ask_judge, release_judge, Py_NewRef(callable)};
    PyThreadState *thread = PyEval_SaveThread();
    const bool has_started = tw_zap_start(context, folder, judge, &error);
    PyEval_RestoreThread(thread);
    return has_started ? Py_NewRef(Py_None) : raise_core_error(PyExc_ValueError, &error);
}

/* Clients */

static int to_monitor(PyObject *capsule, void *monitor)
{
    void *pointer = PyCapsule_GetPointer(capsule, MONITOR_NAME);
    *(tw_monitor **)monitor = pointer;
    return pointer != NULL;
}

static void free_monitor(PyObject *capsule)
{
    PyMem_Free(PyCapsule_GetPointer(capsule, MONITOR_NAME));
}

static PyObject *open_monitor(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *context, *socket;
    if (!PyArg_ParseTuple(args, "O&O&", to_handle, &context, to_handle, &socket))
        return NULL;
    tw_monitor *monitor = PyMem_Calloc(1, sizeof *monitor);
    if (!monitor)
        return PyErr_NoMemory();
    PyObject *capsule = tw_monitor_open(monitor, context, socket)
                            ? PyCapsule_New(monitor, MONITOR_NAME, free_monitor)
                            : PyErr_SetFromErrno(PyExc_OSError);
    if (!capsule) {
        tw_monitor_close(monitor, socket);
        PyMem_Free(monitor);
    }
    return capsule;
}

static PyObject *close_monitor(PyObject *Py_UNUSED(module), PyObject *args)
{
    tw_monitor *monitor;
    void *socket;
    if (!PyArg_ParseTuple(args, "O&O&", to_monitor, &monitor, to_handle, &socket))
        return NULL;
    tw_monitor_close(monitor, socket);
    Py_RETURN_NONE;
}

static PyObject *refusal(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    tw_monitor *monitor;
    tw_error error = {0};
    if (!to_monitor(capsule, (void *)&monitor))
        return NULL;
    return tw_monitor_check_admission(monitor, &error) ? Py_NewRef(Py_None)
                                                       : PyUnicode_FromString(error.message);
}

static PyObject *await_verdict(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    tw_monitor *monitor;
    if (!to_monitor(capsule, (void *)&monitor))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    tw_monitor_await_verdict(monitor);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(monitor->peers > 0);
}

static PyObject *await_events(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    tw_monitor *monitor;
    if (!to_monitor(capsule, (void *)&monitor))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const bool goes_on = tw_monitor_wait(monitor, -1);
    /* A context that is ending waits for this. At exit, the thread may never get the GIL again. */
    if (!goes_on)
        tw_monitor_close(monitor, NULL);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(goes_on);
}

PyMethodDef key_functions[] = {
    {"checked_key_folder", checked_key_folder, METH_NOARGS, NULL},
    {"secure", secure, METH_VARARGS, NULL},
    {"judge_clients", judge_clients, METH_VARARGS, NULL},
    {"open_monitor", open_monitor, METH_VARARGS, NULL},
    {"close_monitor", close_monitor, METH_VARARGS, NULL},
    {"refusal", refusal, METH_O, NULL},
    {"await_verdict", await_verdict, METH_O, NULL},
    {"await_events", await_events, METH_O, NULL},
    {0},
};
