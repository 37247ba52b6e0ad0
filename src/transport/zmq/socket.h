/* The transport over ZeroMQ. */
#ifndef TW_TRANSPORT_ZMQ_SOCKET_H
#define TW_TRANSPORT_ZMQ_SOCKET_H

#include "transport/zmq/account.h"
#include "transport/zmq/borrowed.h"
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

static inline tw_zmq_borrowed tw_zmq_borrow(void *handle)
{
    return (tw_zmq_borrowed){.base = {&tw_zmq_transport}, .handle = handle};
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

/* Before the first endpoint: lets the peers be counted. */
bool tw_zmq_watch_peers(tw_socket *socket, tw_error *error);

/* Receives without waiting. It leaves it to the caller to check for a refusal, and to count the
 * peers when the monitor's descriptor is readable. */
tw_status tw_zmq_try_to_receive(tw_socket *socket, tw_frame *frame, tw_error *error);

#endif
