/* The host of a router or a detokenizer in Python: router/host.h, served by the methods of a Python
 * object, which _core.pyi describes.
 *
 * The stage runs without the interpreter lock. Receiving, sending and waiting never take it. */
#ifndef TW_EXT_SGLANG_ROUTER_HOST_H
#define TW_EXT_SGLANG_ROUTER_HOST_H

#include "module.h"
#include "router/host.h"

typedef struct router_host {
    tw_host base;
    PyObject *callbacks;
    PyObject *translation; /* the last frame that was made native */
} router_host;

/* An "O&" converter from the `address` of a Link, or from 0 for no socket. */
static inline int to_socket(PyObject *address, void *socket)
{
    *(tw_socket **)socket = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred();
}

void router_host_open(router_host *host, PyObject *callbacks, tw_limits limits, double timeout);

/* A host that was never opened may be closed, if it is zeroed. */
void router_host_close(router_host *host);

/* Moves the current exception into `error`. */
void absorb_exception(tw_error *error);

#endif
