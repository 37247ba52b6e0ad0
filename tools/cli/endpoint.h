/* The sockets of tap and replay, which pass frames on as bytes and so need no channel. */
#ifndef TW_CLI_ENDPOINT_H
#define TW_CLI_ENDPOINT_H

#include <zmq.h>

#include "base/error.h"

#define ENDPOINT_HELP                                                                              \
    "An endpoint is connected to, or with @ before it, bound.\n"                                   \
    "TOKENWIRE_CURVE protects those on TCP; see tokenwire keygen --help.\n"

typedef struct endpoint {
    const char *address; /* without the @ */
    void *context, *socket;
} endpoint;

/* Opens a ZMQ_PUSH or a ZMQ_PULL socket, whose calls wait up to `timeout` milliseconds. It queues
 * only for a peer that is there, and only so much. Close it after an error too. */
bool endpoint_open(endpoint *e, int type, const char *argument, int timeout, tw_error *error);

/* Waits up to `linger` milliseconds, or for -1 as long as the peer is there, for what was sent to
 * leave. A zeroed one is fine. */
void endpoint_close(endpoint *e, int linger);

/* Records why the last call of libzmq failed. It is false. */
bool endpoint_fail(const endpoint *e, const char *action, tw_error *error);

#endif
