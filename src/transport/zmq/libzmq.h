/* The part of libzmq that tokenwire calls. These declarations have held since libzmq 4.3.
 *
 * The library links libzmq (see linked/). The Python extension is built without it, and must use
 * the very copy that pyzmq has loaded, since its sockets are pyzmq's. So calls go through a table.
 */
#ifndef TW_TRANSPORT_ZMQ_LIBZMQ_H
#define TW_TRANSPORT_ZMQ_LIBZMQ_H

#include <errno.h>

#include "base/base.h"

/* clang-format off */
enum {
    ZMQ_PAIR = 0, ZMQ_PUB, ZMQ_SUB, ZMQ_REQ, ZMQ_REP, ZMQ_DEALER, ZMQ_PULL = 7, ZMQ_PUSH,
    ZMQ_DONTWAIT = 1, ZMQ_SNDMORE = 2,
    ZMQ_POLLIN = 1, ZMQ_POLLOUT = 2,
    ZMQ_MAX_SOCKETS = 2,
    ZMQ_SHARED = 3,
    ZMQ_NULL = 0,
};
/* clang-format on */

enum {
    ZMQ_SUBSCRIBE = 6,
    ZMQ_FD = 14,
    ZMQ_EVENTS = 15,
    ZMQ_LINGER = 17,
    ZMQ_SNDHWM = 23,
    ZMQ_RCVHWM = 24,
    ZMQ_RCVTIMEO = 27,
    ZMQ_SNDTIMEO = 28,
    ZMQ_LAST_ENDPOINT = 32,
    ZMQ_TCP_KEEPALIVE = 34,
    ZMQ_TCP_KEEPALIVE_IDLE = 36,
    ZMQ_TCP_KEEPALIVE_INTVL = 37,
    ZMQ_IMMEDIATE = 39,
    ZMQ_IPV6 = 42,
    ZMQ_MECHANISM = 43,
    ZMQ_CURVE_SERVER = 47,
    ZMQ_CURVE_PUBLICKEY = 48,
    ZMQ_CURVE_SECRETKEY = 49,
    ZMQ_CURVE_SERVERKEY = 50,
    ZMQ_CONFLATE = 54,
    ZMQ_ZAP_DOMAIN = 55,
    ZMQ_HANDSHAKE_IVL = 66,
    ZMQ_XPUB_NODROP = 69,
    ZMQ_USE_FD = 89,
    ZMQ_ZAP_ENFORCE_DOMAIN = 93,
};

enum {
    ZMQ_EVENT_CONNECTED = 0x1,
    ZMQ_EVENT_ACCEPTED = 0x20,
    ZMQ_EVENT_DISCONNECTED = 0x200,
    ZMQ_EVENT_MONITOR_STOPPED = 0x400,
    ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL = 0x800,
    ZMQ_EVENT_HANDSHAKE_SUCCEEDED = 0x1000,
    ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL = 0x2000,
    ZMQ_EVENT_HANDSHAKE_FAILED_AUTH = 0x4000,
};

typedef struct tw_zmq_message {
    _Alignas(void *) unsigned char opaque[64];
} tw_zmq_message;

typedef struct tw_zmq_poll_item {
    void *socket;
    int fd;
    short events, revents;
} tw_zmq_poll_item;

/* clang-format off */
#define TW_LIBZMQ_FUNCTIONS(X) \
    X(int, bind, (void *, const char *)) \
    X(int, close, (void *)) \
    X(int, connect, (void *, const char *)) \
    X(void *, ctx_new, (void)) \
    X(int, ctx_set, (void *, int, int)) \
    X(int, ctx_term, (void *)) \
    X(int, curve_keypair, (char *, char *)) \
    X(int, curve_public, (char *, const char *)) \
    X(int, getsockopt, (void *, int, void *, size_t *)) \
    X(int, has, (const char *)) \
    X(int, msg_close, (void *)) \
    X(int, msg_copy, (void *, void *)) \
    X(void *, msg_data, (void *)) \
    X(int, msg_get, (const void *, int)) \
    X(const char *, msg_gets, (const void *, const char *)) \
    X(int, msg_init, (void *)) \
    X(int, msg_init_data, (void *, void *, size_t, void (*)(void *, void *), void *)) \
    X(int, msg_more, (const void *)) \
    X(int, msg_move, (void *, void *)) \
    X(int, msg_recv, (void *, void *, int)) \
    X(int, msg_send, (void *, void *, int)) \
    X(size_t, msg_size, (const void *)) \
    X(int, poll, (tw_zmq_poll_item *, int, long)) \
    X(int, recv, (void *, void *, size_t, int)) \
    X(int, send, (void *, const void *, size_t, int)) \
    X(int, setsockopt, (void *, int, const void *, size_t)) \
    X(void *, socket, (void *, int)) \
    X(int, socket_monitor, (void *, const char *, int)) \
    X(const char *, strerror, (int)) \
    X(uint8_t *, z85_decode, (uint8_t *, const char *)) \
    X(char *, z85_encode, (char *, const uint8_t *, size_t))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define TW_LIBZMQ_MEMBER(result, name, parameters) result(*name) parameters;

typedef struct tw_libzmq {
    TW_LIBZMQ_FUNCTIONS(TW_LIBZMQ_MEMBER)
} tw_libzmq;

/* Whoever links this folder defines it. */
extern tw_libzmq tw_zmq;

static inline bool tw_zmq_set(void *socket, int option, int value)
{
    return tw_zmq.setsockopt(socket, option, &value, sizeof value) == 0;
}

/* -1 on an error. */
static inline int tw_zmq_get(void *socket, int option)
{
    int value = -1;
    while (tw_zmq.getsockopt(socket, option, &value, &(size_t){sizeof value}) != 0 &&
           errno == EINTR)
        continue;
    return value;
}

static inline tw_span tw_zmq_bytes(void *message)
{
    return (tw_span){tw_zmq.msg_data(message), tw_zmq.msg_size(message)};
}

#endif
