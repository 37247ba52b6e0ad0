/* What has become of a socket's frames and peers. Only the check is for a borrowed socket too. */
#ifndef TW_TRANSPORT_ZMQ_ACCOUNT_H
#define TW_TRANSPORT_ZMQ_ACCOUNT_H

#include "transport/transport.h"

/* The frames in its queue; and about how many would be lost if it were closed now. */
size_t tw_zmq_queued(tw_socket *socket);
size_t tw_zmq_unsent(tw_socket *socket);

/* For a process that will exit with the socket open: waits until the kernel has what has left the
 * queue. */
void tw_zmq_await_writes(tw_socket *socket);

/* Whether a send would succeed. If not, the descriptor becomes readable once it might. */
bool tw_zmq_has_room(tw_socket *socket);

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

/* For the transport itself */

typedef struct tw_own_socket tw_own_socket;

/* tw_ledger_send, with the looks at the monitor that must go with it. */
int tw_own_send(tw_own_socket *s, const tw_frame *frame, bool shares, int flags);

/* Takes in what the monitor has to tell. */
void tw_own_update(tw_own_socket *s);

/* The transport's `check`. */
tw_backlog tw_own_check(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user);

#endif
