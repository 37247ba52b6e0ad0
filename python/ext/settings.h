/* src/base/settings.h as Python sees it. */
#ifndef TW_EXT_SETTINGS_H
#define TW_EXT_SETTINGS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

PyObject *read_setting(PyObject *module, PyObject *args);

#endif
