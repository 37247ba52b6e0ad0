/* The libzmq that pyzmq has loaded. The extension is built without it, and must use this very
 * copy, since the sockets are pyzmq's. These declarations have held since libzmq 4.2. */
#ifndef TW_EXT_TRANSPORT_LIBZMQ_H
#define TW_EXT_TRANSPORT_LIBZMQ_H

#include "module.h"

enum {
    ZMQ_DONTWAIT = 1,
    ZMQ_POLLIN = 1,
};

typedef struct zmq_msg {
    _Alignas(void *) unsigned char opaque[64];
} zmq_msg;

typedef struct zmq_poll_item {
    void *socket;
    int fd;
    short events, revents;
} zmq_poll_item;

typedef struct libzmq {
    int (*msg_init)(zmq_msg *);
    int (*msg_close)(zmq_msg *);
    int (*msg_copy)(zmq_msg *to, zmq_msg *from);
    int (*msg_recv)(zmq_msg *, void *socket, int flags);
    int (*msg_send)(zmq_msg *, void *socket, int flags);
    void *(*msg_data)(zmq_msg *);
    size_t (*msg_size)(const zmq_msg *);
    int (*send)(void *socket, const void *data, size_t size, int flags);
    int (*poll)(zmq_poll_item *, int count, long milliseconds);
    const char *(*strerror)(int code);
} libzmq;

/* Finds the functions through the loaded extension module at `path`, or raises OSError. */
bool libzmq_find(libzmq *zmq, const char *path);

#endif
