/* The link: a ZeroMQ socket whose frames take a shorter way when they can.
 *
 * If a PUSH socket has one peer, on an ipc:// endpoint, and that peer is a link too, the two set up
 * a pipe of shared memory. A hop then costs one wake-up, or none if the receiver is awake. Until
 * then, and with any other peer or endpoint, ZeroMQ carries the frames.
 *
 * A link has no thread. It makes progress in the calls of its owner, and looks for events there
 * only now and then, so that an empty poll makes no system call. docs/link.md has the protocol. */
#ifndef TW_TRANSPORT_LINK_LINK_H
#define TW_TRANSPORT_LINK_LINK_H

#include <sys/types.h>

#include "base/counters.h"
#include "transport/transport.h"

/* Its `wait` may return when no socket has a frame. Its `receive` can be given NULL for the frame,
 * and then only says whether there is one. */
extern const tw_transport tw_link_transport;

/* Takes a TW_PUSH or TW_PULL ZeroMQ socket in any case, even NULL after an error. Nobody else may
 * then send or receive on it. What goes by a pipe is counted in `counters`, unless that is NULL.
 * NULL on an error. */
tw_socket *tw_link_open(tw_socket *zmq, tw_pattern pattern, tw_counters *counters, tw_error *error);

/* A link of one pipe and no ZeroMQ, on a connected SOCK_SEQPACKET socket, which it takes in any
 * case. A send waits while `limit` frames are unread, unless that is 0. Once the peer has gone,
 * calls fail with TW_ERR_SYSTEM. It can only send or receive, wait, and close. */
tw_socket *tw_link_direct(int connection, bool sends, size_t limit, tw_counters *counters,
                          tw_error *error);

/* Before closing: waits while what was sent leaves. False if some of it will be lost. */
bool tw_link_drain(tw_socket *link);

/* Sends all further frames by ZeroMQ, asks its senders to, and returns the ZeroMQ socket. */
tw_socket *tw_link_withdraw(tw_socket *link);

/* Whether a frame sent now would probably go by a pipe, and could take its slots along. */
bool tw_link_has_pipe(tw_socket *link);

/* The bytes that wait in its pipes, and the process that they wait for. Any thread may ask.
 *
 * Both ends can see a pipe, but only the sender can report it while the receiver is stopped. So
 * once a sender has been asked, its receiver leaves that pipe out, and no byte is counted twice. */
size_t tw_link_unread(tw_socket *link, pid_t *receiver);

/* For poll or epoll. It becomes readable when something has changed since the last tw_link_poll. */
int tw_link_descriptor(const tw_socket *link);

/* Whether a send or a receive, as its pattern has, would not time out. */
bool tw_link_poll(tw_socket *link);

/* From now on the descriptor also serves after any call that has timed out, and it is readable
 * once now. That costs each such call a system call. */
void tw_link_watch(tw_socket *link);

/* From now on only a signal's handler interrupts a wait, as with ZeroMQ, and not a stop of the
 * process. That is for a caller who may not try again, since it costs each wait a system call. */
void tw_link_outlast_stops(tw_socket *link);

/* Makes the present wait, and all later ones, return TW_ERR_INTERRUPTED. Any thread may call it. */
void tw_link_interrupt(tw_socket *link);

#endif
