/* The transport over ZeroMQ. */
#ifndef TW_TRANSPORT_ZMQ_SOCKET_H
#define TW_TRANSPORT_ZMQ_SOCKET_H

#include "transport/transport.h"
#include "transport/zmq/context.h"

extern const tw_transport tw_zmq_transport;

/* Opens a socket with no endpoint and no limit on its queues. With no `context` it has the one that
 * the process shares. NULL on an error.
 *
 * One that `keeps_track` takes a frame only for a peer that is there, can say what that peer has
 * not read, and drops it at once on closing. Any other drains its queue before it closes. */
tw_socket *tw_zmq_open(void *context, tw_pattern pattern, bool keeps_track, tw_error *error);

/* A socket that someone else opens, attaches and closes: close this first. NULL on an error. */
tw_socket *tw_zmq_adopt(void *handle, tw_pattern pattern, tw_error *error);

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
int tw_zmq_linger(const tw_socket *socket);
void tw_zmq_set_linger(tw_socket *socket, int linger);

/* False if it has none, or that does not fit. */
bool tw_zmq_last_endpoint(const tw_socket *socket, char *endpoint, size_t size);

/* Fails if to bind the endpoint would delete a file that holds something. */
bool tw_check_bindable(const char *endpoint, tw_error *error);

/* Receives with ZeroMQ's own flags, and waits as long as the socket's options say. */
tw_status tw_zmq_receive_as_set(tw_socket *socket, tw_frame *frame, int flags, tw_error *error);

/* For a frame that it has received. */
void tw_zmq_move_frame(tw_frame *to, tw_frame *from);

/* Whether nobody else has the bytes of such a frame, so that they may be written to. Over inproc://
 * they can be the sender's own, or another receiver's too. */
bool tw_zmq_is_private(const tw_frame *frame);

/* The rest is not for a borrowed socket. */

/* Gives it an ipc:// endpoint, with no look at the settings, so any thread may call this. It takes
 * over `listener`, which has been bound to the endpoint, or connects if that is -1. */
bool tw_zmq_attach_local(tw_socket *socket, int listener, const char *endpoint, bool has_key_folder,
                         tw_error *error);

/* The frames in its queue; and about how many would be lost if it were closed now. */
size_t tw_zmq_queued(tw_socket *socket);
size_t tw_zmq_unsent(tw_socket *socket);

/* For a process that will exit with the socket open: waits until the kernel has what has left the
 * queue. */
void tw_zmq_await_writes(tw_socket *socket);

/* Whether a send would succeed. If not, the descriptor becomes readable once it might. */
bool tw_zmq_has_room(tw_socket *socket);

/* Before the first endpoint: lets the peers be counted. */
bool tw_zmq_watch_peers(tw_socket *socket, tw_error *error);

/* Receives without waiting. It leaves it to the caller to check for a refusal, and to count the
 * peers when the monitor's descriptor is readable. */
tw_status tw_zmq_try_to_receive(tw_socket *socket, tw_frame *frame, tw_error *error);

/* It becomes readable when a peer has come, gone or refused. -1 if they are not watched. */
int tw_zmq_monitor_descriptor(tw_socket *socket);

/* Counts the peers anew; and gives the last count, which costs nothing. */
void tw_zmq_count_peers(tw_socket *socket);
unsigned tw_zmq_peers(tw_socket *socket);

/* Fails if, when it last heard, it had been refused at all its endpoints, or its keys were. */
bool tw_zmq_check_admission(tw_socket *socket, tw_error *error);

/* Whether it has no peer, and its last few handshakes have failed. */
bool tw_zmq_is_hung_up_on(tw_socket *socket);

/* Why the first endpoint that refused it for good did so, or NULL. */
const char *tw_zmq_refusal(tw_socket *socket);

/* How many frames of a TW_PUSH were queued at such refusals since the last call. libzmq has dropped
 * those that were for the endpoint that refused. */
size_t tw_zmq_take_refused(tw_socket *socket);

#endif
