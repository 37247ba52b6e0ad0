/* src/base/settings.h as Python sees it. */
#include "module.h"

#include "base/settings.h"

PyObject *read_setting(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    PyObject *fallback = NULL;
    if (!PyArg_ParseTuple(args, "s|O", &name, &fallback))
        return NULL;
    tw_error error;
    tw_error_clear(&error);
    tw_setting setting;
    if (!tw_read_setting(name, &setting, &error))
        return PyErr_Format(PyExc_ValueError, "%s", error.message);
    if (!setting.is_set && fallback)
        return Py_NewRef(fallback);
    if (setting.kind == TW_SETTING_FLAG)
        return PyBool_FromLong((long)setting.number);
    if (setting.kind == TW_SETTING_NUMBER)
        return PyLong_FromUnsignedLongLong(setting.number);
    return PyUnicode_DecodeFSDefaultAndSize(setting.text.data, (Py_ssize_t)setting.text.size);
}
