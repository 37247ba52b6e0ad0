/* The transport over the libzmq that pyzmq has loaded, as Python sees it. A socket is the address
 * of one of pyzmq's. See _core.pyi. */
#ifndef TW_EXT_LIBZMQ_LIBZMQ_H
#define TW_EXT_LIBZMQ_LIBZMQ_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

/* Raises OSError unless it has. */
bool check_libzmq(void);

/* For "O&". */
int to_handle(PyObject *address, void *handle);

#endif
