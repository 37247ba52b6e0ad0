/* What a router needs of its host, from a Python object (see _core.pyi).
 *
 * The router runs without the interpreter lock. Receiving, sending and waiting never take it. */
#ifndef TW_EXT_SGLANG_ROUTER_HOST_H
#define TW_EXT_SGLANG_ROUTER_HOST_H

#include "module.h"
#include "router/host.h"

typedef struct router_host {
    tw_host base;
    PyObject *callbacks;
    PyObject *translation; /* the last frame that was made native */
} router_host;

/* For "O&": the `address` of a Link, or 0 for none. */
static inline int to_socket(PyObject *address, void *socket)
{
    *(tw_socket **)socket = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred();
}

void router_host_open(router_host *host, PyObject *callbacks, tw_limits limits, double timeout);

/* A zeroed host is fine. */
void router_host_close(router_host *host);

/* Moves the current exception into `error`. */
void absorb_exception(tw_error *error);

#endif
