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
 * not read, and drops it at once on closing. Any other drains its queue first. */
tw_socket *tw_zmq_open(void *context, tw_pattern pattern, bool keeps_track, tw_error *error);

/* A socket that someone else opens, attaches and closes: close this first. To attach it only says
 * that they have. If a TW_PUSH has no endpoint yet, its peers are watched. NULL on an error. */
tw_socket *tw_zmq_adopt(void *context, void *handle, tw_pattern pattern, tw_error *error);

/* A ZeroMQ socket that belongs to someone else, for a moment. It cannot be attached or limited, and
 * needs no closing. */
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

/* In milliseconds, or TW_FOREVER. */
void tw_zmq_set_linger(tw_socket *socket, int linger);

/* ZMQ_SNDTIMEO or ZMQ_RCVTIMEO. */
int tw_zmq_timeout(const tw_socket *socket, bool sends);

/* For a frame that it has received. */
void tw_zmq_move_frame(tw_frame *to, tw_frame *from);

/* The rest is not for a borrowed socket. */

/* Waits while frames leave its queue. False if none has for its linger, which is two seconds by
 * default; closing then drops the rest at once. */
bool tw_zmq_drain(tw_socket *socket);

/* Whether a send would succeed. If not, the descriptor becomes readable once it might. */
bool tw_zmq_has_room(tw_socket *socket);

/* The high-water mark of a TW_PUSH or TW_PULL, or 0. */
size_t tw_zmq_queue_limit(tw_socket *socket);

/* Before the first endpoint: lets the peers be counted. False if they cannot be. */
bool tw_zmq_watch_peers(tw_socket *socket);

/* It becomes readable when a peer has come, gone or refused. -1 if they are not watched. */
int tw_zmq_monitor_descriptor(tw_socket *socket);

/* Counts the peers anew; and gives the last count, which costs nothing. */
void tw_zmq_count_peers(tw_socket *socket);
unsigned tw_zmq_peers(tw_socket *socket);

#endif
