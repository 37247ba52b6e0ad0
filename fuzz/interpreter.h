/* For the targets that run Python, in an interpreter that finds everything by PYTHONPATH. */
#ifndef TW_FUZZ_INTERPRETER_H
#define TW_FUZZ_INTERPRETER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* An exception is a finding. */
static inline PyObject *require(PyObject *result)
{
    if (!result) {
        PyErr_Print();
        abort();
    }
    return result;
}

/* The target's one module. The first call starts the interpreter. */
static inline PyObject *module_named(const char *name)
{
    static PyObject *module;
    if (module)
        return module;
    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.site_import = 0; /* which would put the installed extension first */
    config.install_signal_handlers = 0;
    PyStatus status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status))
        Py_ExitStatusException(status);
    module = require(PyImport_ImportModule(name));
    return module;
}

#endif
