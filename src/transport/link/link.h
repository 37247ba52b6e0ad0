/* The link: a PUSH or PULL socket whose frames go by shared memory wherever they can.
 *
 * Two links that meet on an ipc:// endpoint have a pipe between them, and no ZeroMQ. A hop then
 * costs one wake-up, or none if the receiver is awake. With any other peer or endpoint, ZeroMQ
 * carries the frames. A connection never changes from one way to the other.
 *
 * The owner's own calls move the frames. The process's watcher does the rest while the owner is
 * elsewhere: it dials, accepts, notices hang-ups, and deals frames to receivers that ask. Any
 * thread may call these functions, but only one at a time may wait. docs/delivery.md has the rules.
 */
#ifndef TW_TRANSPORT_LINK_LINK_H
#define TW_TRANSPORT_LINK_LINK_H

#include <sys/types.h>

#include "transport/link/options.h"

/* Its `close` does not wait, so drain a sender first. In a forked child it can only be closed. */
extern const tw_transport tw_link_transport;

/* These four are in that table. A receive can be given NULL for the frame, and then only says
 * whether there is one. A wait may return when no socket has a frame. */
tw_status tw_link_send(tw_socket *socket, const tw_frame *frame, int timeout, tw_error *error);
tw_status tw_link_receive(tw_socket *socket, tw_frame *frame, int timeout, tw_error *error);
tw_status tw_link_wait(tw_socket *const *sockets, size_t count, int timeout, tw_error *error);

/* From its first call on, the frames that a receiver leaves in a pipe are reported, and not sent to
 * the next. What is in a pipe counts as the receiver's: it can read that after this end has gone.
 */
tw_backlog tw_link_check(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user);

/* These return NULL on an error. */
tw_socket *tw_link_open(const tw_link_options *options, tw_error *error);

/* A link that has no pipes, over a ZeroMQ socket whose endpoints are someone else's business. It
 * takes the socket in any case, even NULL after an error. */
tw_socket *tw_link_over(tw_socket *zmq, const tw_link_options *options, tw_error *error);

/* A link of one pipe, on a connected SOCK_SEQPACKET socket, which it takes in any case. A send
 * waits while `limit` frames are unread, unless that is 0. Once the peer has gone, calls fail with
 * TW_ERR_SYSTEM. It can have no endpoint. */
tw_socket *tw_link_direct(int connection, size_t limit, const tw_link_options *options,
                          tw_error *error);

/* Waits until nothing that was sent needs this end any more: a sole receiver holds it all, several
 * have claimed it all, or ZeroMQ has passed it on. After TW_ERR_INTERRUPTED it can be called again.
 * TW_ERR_TIMEOUT means that there has been no receiver for the link's linger, and the error then
 * has the count of the messages. It does not wait that long again until another frame has been
 * sent.
 *
 * For a process that `is_exiting`, a receiver of its own counts only while it reads. */
tw_status tw_link_drain(tw_socket *link, bool is_exiting, tw_error *error);

/* Each changes one of the options. */
void tw_link_set_linger(tw_socket *link, int linger);
void tw_link_pass_slots_on(tw_socket *link);

/* Leaves all peers to ZeroMQ from now on, and returns that socket for others to use as well. NULL
 * if it cannot be opened. */
tw_socket *tw_link_withdraw(tw_socket *link);

/* The endpoint that ZeroMQ has bound last, with its wildcards filled in. False if there is none. */
bool tw_link_last_endpoint(tw_socket *link, char *endpoint, size_t size);

typedef enum tw_link_way {
    TW_WAY_UNKNOWN, /* it waits for a receiver, whose pipe or ZeroMQ will take it */
    TW_WAY_PIPE,
    TW_WAY_ZMQ,
} tw_link_way;

/* How a frame that was sent now would probably go. Only a pipe takes slots along. This first lets
 * go of the slots that have been received, so that the pool can use them again. */
tw_link_way tw_link_find_way(tw_socket *link);

tw_link_totals tw_link_count(tw_socket *link);

/* The bytes that wait for a receiver on this host, and that receiver's process.
 *
 * Both ends can see a pipe, but only the sender can report it while the receiver is stopped. So
 * once a sender has been asked, its receiver leaves that pipe out, and no byte is counted twice. */
size_t tw_link_unread(tw_socket *link, pid_t *receiver);

/* For poll or epoll. It becomes readable when something has changed since the last tw_link_poll. */
int tw_link_descriptor(const tw_socket *link);

/* Whether a send or a receive, as its pattern has, would not time out. A receiver that has nothing
 * asks for a frame. */
bool tw_link_poll(tw_socket *link);

/* Makes the descriptor unreadable, for an owner that wants nothing just now. It asks for no frame.
 */
void tw_link_dismiss(tw_socket *link);

/* From now on the descriptor also serves after any call that has timed out, and it is readable
 * once now. That costs each such call a system call. */
void tw_link_watch(tw_socket *link);

/* Makes the present wait, and all later sends and receives, fail with TW_ERR_SYSTEM. The second
 * does so once a descriptor is readable, which must stay open for as long as the link. */
void tw_link_stop(tw_socket *link);
bool tw_link_stop_on(tw_socket *link, int fd);

#endif
