/* tokenwire._command: the tokenwire command, as `pip install` builds it. See _command.pyi. */
#include "module.h"

#include "cli/commands.h"
#include "cli/interpreter.h"
#include "cli/output.h"

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *arguments;
    if (!PyArg_ParseTuple(args, "yO!", &python_program, &PyList_Type, &arguments))
        return NULL;
    const int argc = (int)PyList_GET_SIZE(arguments);
    char **argv = (char **)allocate((size_t)argc + 1, sizeof *argv);
    bool ok = true;
    for (int i = 0; ok && i < argc; i++)
        ok = PyBytes_AsStringAndSize(PyList_GET_ITEM(arguments, i), &argv[i], NULL) == 0;
    PyObject *status = ok ? PyLong_FromLong(run_command_line(argc, argv)) : NULL;
    free((void *)argv);
    return status;
}

static PyMethodDef functions[] = {{"run", run, METH_VARARGS, NULL}, {0}};

static int module_exec(PyObject *module)
{
    return PyModule_AddFunctions(module, libzmq_functions);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, module_exec}, {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tokenwire._command",
    .m_methods = functions,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__command(void) /* NOLINT(misc-use-internal-linkage) */
{
    return PyModuleDef_Init(&definition);
}
