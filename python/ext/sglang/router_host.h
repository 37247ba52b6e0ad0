/* What a router needs of its host, from pyzmq's sockets and a Python object (see _core.pyi).
 *
 * The router runs without the interpreter lock. Receiving, sending and waiting never take it. */
#ifndef TW_EXT_SGLANG_ROUTER_HOST_H
#define TW_EXT_SGLANG_ROUTER_HOST_H

#include "router/router.h"
#include "transport/libzmq.h"

typedef struct router_host {
    libzmq zmq;
    zmq_msg received;
    int wait_error; /* why the last wait was cut short */
    PyObject *callbacks;
    PyObject *translation; /* the last frame that was made native */
} router_host;

extern const tw_router_io router_host_io;

/* `host` is zeroed. Close it either way. */
bool router_host_open(router_host *host, const char *libzmq_path, PyObject *callbacks);

void router_host_close(router_host *host);

#endif
