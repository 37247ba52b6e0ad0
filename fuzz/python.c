/* Hands each input to decoder.py, in an interpreter that finds everything by PYTHONPATH. */
#include <Python.h>

#include "target.h"

static PyObject *decoder;

static PyObject *require(PyObject *result)
{
    if (!result) {
        PyErr_Print();
        abort();
    }
    return result;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.site_import = 0; /* which would put the installed extension first */
    config.install_signal_handlers = 0;
    PyStatus status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status))
        Py_ExitStatusException(status);
    decoder = require(PyImport_ImportModule("fuzz.decoder"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Not a copy, whose terminator would hide a read past the end. */
    PyObject *input = require(PyMemoryView_FromMemory((char *)data, (Py_ssize_t)size, PyBUF_READ));
    Py_DECREF(require(PyObject_CallMethod(decoder, "run", "N", input)));
    return 0;
}
