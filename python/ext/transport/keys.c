/* Key folders and the ZAP handler, for the sockets that SGLang opens. See sglang/_curve.py. */
#include "libzmq/libzmq.h"
#include "module.h"

#include "transport/zmq/curve.h"
#include "transport/zmq/keys.h"
#include "transport/zmq/zap.h"

static PyObject *bad_keys(const tw_error *error)
{
    return PyErr_Format(PyExc_ValueError, "%s", error->message);
}

static PyObject *checked_key_folder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    char folder[PATH_MAX];
    tw_error error = {0};
    if (!check_libzmq())
        return NULL;
    return tw_find_key_folder(folder, &error) && tw_check_key_folder(folder, &error)
               ? PyBytes_FromString(folder)
               : bad_keys(&error);
}

static PyObject *set_keys(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *socket;
    int binds;
    const char *folder;
    tw_error error = {0};
    if (!PyArg_ParseTuple(args, "O&py", to_handle, &socket, &binds, &folder))
        return NULL;
    return tw_set_keys(socket, binds, folder, &error) ? Py_NewRef(Py_None) : bad_keys(&error);
}

static bool ask(void *judge, tw_span domain, tw_span address, bool is_allowed)
{
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *verdict = PyObject_CallFunction(judge, "y#y#i", domain.data, (Py_ssize_t)domain.size,
                                              address.data, (Py_ssize_t)address.size, is_allowed);
    if (!verdict)
        PyErr_WriteUnraisable(judge);
    const bool admits = verdict == Py_True;
    Py_XDECREF(verdict);
    PyGILState_Release(lock);
    return admits;
}

static PyObject *serve_zap(PyObject *Py_UNUSED(module), PyObject *args)
{
    void *socket;
    const char *folder;
    PyObject *judge;
    if (!PyArg_ParseTuple(args, "O&yO", to_handle, &socket, &folder, &judge))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    tw_zap_serve(socket, folder, ask, judge);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

PyMethodDef key_functions[] = {
    {"checked_key_folder", checked_key_folder, METH_NOARGS, NULL},
    {"set_keys", set_keys, METH_VARARGS, NULL},
    {"serve_zap", serve_zap, METH_VARARGS, NULL},
    {0},
};
