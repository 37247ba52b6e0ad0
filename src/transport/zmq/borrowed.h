/* What all sockets over ZeroMQ begin with. */
#ifndef TW_TRANSPORT_ZMQ_BORROWED_H
#define TW_TRANSPORT_ZMQ_BORROWED_H

#include "transport/transport.h"

/* A ZeroMQ socket that belongs to someone else, for a moment. It cannot be attached or limited, and
 * needs no closing. */
typedef struct tw_zmq_borrowed {
    tw_socket base;
    void *handle;
    bool is_own; /* so it is the head of something larger */
} tw_zmq_borrowed;

static inline void *tw_zmq_handle(const tw_socket *socket)
{
    return ((const tw_zmq_borrowed *)socket)->handle;
}

#endif
