/* The transport over ZeroMQ. */
#ifndef TW_TRANSPORT_ZMQ_SOCKET_H
#define TW_TRANSPORT_ZMQ_SOCKET_H

#include "transport/transport.h"

extern const tw_transport tw_zmq_transport;

/* NULL on an error. End it after its sockets; that waits for them to linger. */
void *tw_zmq_start(tw_error *error);
void tw_zmq_end(void *context);

/* Opens a socket with no endpoint and no limit on its queues. NULL on an error.
 *
 * One that `keeps_track` takes a frame only for a peer that is there, can say what that peer has
 * not read, and drops it at once on closing. Any other lingers for two seconds. */
tw_socket *tw_zmq_open(void *context, tw_pattern pattern, bool keeps_track, tw_error *error);

/* A ZeroMQ socket that belongs to someone else. It cannot be attached or limited, and needs no
 * closing. */
typedef struct tw_zmq_borrowed {
    tw_socket base;
    void *handle;
    bool is_own; /* so it is the head of something larger */
} tw_zmq_borrowed;

static inline tw_zmq_borrowed tw_zmq_borrow(void *handle)
{
    return (tw_zmq_borrowed){.base = {&tw_zmq_transport}, .handle = handle};
}

static inline void *tw_zmq_handle(const tw_socket *socket)
{
    return ((const tw_zmq_borrowed *)socket)->handle;
}

/* The descriptor that becomes readable when something may have changed. */
int tw_zmq_descriptor(const tw_socket *socket);

#endif
