/* Sockets that carry frames. Each way to carry them implements one table of functions.
 *
 * Timeouts are in milliseconds, or TW_FOREVER. A call that returns a status fills in the error for
 * any but TW_OK, TW_ERR_TIMEOUT and TW_ERR_INTERRUPTED: those are routine, and cost nothing. */
#ifndef TW_TRANSPORT_TRANSPORT_H
#define TW_TRANSPORT_TRANSPORT_H

#include <tokenwire/channel.h>

#include <limits.h>

#include "base/block.h"
#include "base/error.h"
#include "shm/slot.h"

enum {
    TW_MAX_AWAITED = 4, /* sockets in one wait */
};

typedef struct tw_transport tw_transport;

/* The first member of each transport's socket. */
typedef struct tw_socket {
    const tw_transport *transport;
} tw_socket;

/* One to send needs only its bytes. One that was received may hold them in its own storage, so it
 * must not be moved. Sending it on need not copy them. */
typedef struct tw_frame {
    tw_span bytes;
    tw_slots slots;            /* that its bytes may name. Only a link takes or gives any */
    bool more;                 /* another part of its message follows */
    const tw_transport *owner; /* of the storage, or NULL */
    tw_block *block;           /* if set, it has the bytes, and a socket may hold it for them */
    _Alignas(void *) unsigned char storage[64];
} tw_frame;

/* What has become of the frames that a socket was given. */
typedef struct tw_backlog {
    bool connected; /* a peer would take a frame now */
    bool is_unsure; /* for a few seconds `bytes` may be too many, so it is no time to give up */
    size_t bytes;   /* that the peer has yet to read; 0 if the socket does not keep track */
} tw_backlog;

/* Told of a frame that was sent, and that its peer may never get. It may send on the socket. */
typedef void tw_undelivered_fn(void *user, tw_span frame);

struct tw_transport {
    bool (*attach)(tw_socket *socket, bool binds, const char *endpoint, tw_error *error);
    /* Before the first endpoint: lets this many messages wait for each peer, and from each. */
    bool (*limit)(tw_socket *socket, size_t messages, tw_error *error);
    tw_status (*send)(tw_socket *socket, const tw_frame *frame, int timeout, tw_error *error);
    /* The frame has no owner, and gets one only on success. */
    tw_status (*receive)(tw_socket *socket, tw_frame *frame, int timeout, tw_error *error);
    void (*release)(tw_frame *frame);
    /* Sleeps until one of these sockets, all of this transport, may have a frame. ZeroMQ has none,
     * so a router's inputs are links. */
    tw_status (*wait)(tw_socket *const *sockets, size_t count, int timeout, tw_error *error);
    /* Reports, once, the frames that a peer left unread when it hung up. With `gives_up` it reports
     * all that are unread, and the socket is good only for closing. */
    tw_backlog (*check)(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user);
    void (*close)(tw_socket *socket);
};

static inline void tw_frame_release(tw_frame *frame)
{
    if (frame->owner)
        frame->owner->release(frame);
    frame->owner = NULL;
}

/* NULL is fine. */
static inline void tw_socket_close(tw_socket *socket)
{
    if (socket)
        socket->transport->close(socket);
}

static inline bool tw_check_queue_limit(size_t messages, tw_error *error)
{
    return messages <= INT_MAX ||
           TW_FAIL(error, TW_ERR_ARGUMENT, 0, "a queue's limit is at most %d", INT_MAX);
}

static inline bool tw_has_scheme(const char *endpoint, const char *scheme)
{
    return strncmp(endpoint, scheme, strlen(scheme)) == 0;
}

#endif
