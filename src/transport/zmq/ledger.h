/* The frames that a socket was given, kept until its peer has read them.
 *
 * ZeroMQ has no acknowledgements, and drops a queue without a word. But it says when it is done
 * with a frame's bytes, and the kernel says how many bytes it still has. */
#ifndef TW_TRANSPORT_ZMQ_LEDGER_H
#define TW_TRANSPORT_ZMQ_LEDGER_H

#include "transport/transport.h"

/* What the kernel has yet to deliver, in bytes. */
typedef struct tw_in_kernel {
    size_t total, most; /* for all connections, and for any one */
} tw_in_kernel;

/* A zeroed ledger is empty and ready. */
typedef struct tw_ledger {
    /* In the order of sending: those that libzmq has written, then those that it still has. */
    struct tw_ledger_entry *first, *first_queued, *last;
    size_t written_bytes, queued_bytes, queued_frames;
    size_t left_frames;   /* that have left the queue, ever */
    uint64_t advanced_at; /* a frame that left before this was written, and not dropped */
    struct tw_ledger_entry *first_aside, *last_aside; /* earlier ones, which may be lost */
    size_t aside_bytes;
    struct tw_ledger_entry *lost;
    bool only_counts; /* so it reports no losses, and need not keep a block that has been written */
} tw_ledger;

/* zmq_send, which keeps the frame. `shares` says that its storage is a ZeroMQ message. */
int tw_ledger_send(tw_ledger *ledger, void *socket, const tw_frame *frame, bool shares, int flags);

/* Notes which frames libzmq has written. Call it before any call on the socket: in such a call
 * libzmq may learn that the peer has gone, and then drops frames just as if it had written them. */
void tw_ledger_advance(tw_ledger *ledger);

/* Forgets the frames that have been read, and returns the bytes that have not. */
size_t tw_ledger_settle(tw_ledger *ledger, tw_in_kernel in_kernel, unsigned peers);

/* Whether libzmq has yet to write or drop one of the frames. */
bool tw_ledger_is_pending(const tw_ledger *ledger);

/* Keeps all the frames as unread, until they are restored or written off. */
void tw_ledger_set_aside(tw_ledger *ledger);
void tw_ledger_restore(tw_ledger *ledger);

/* The same for when libzmq may have dropped the queue of one peer of several, since the last
 * advance. It spares the frames that must be another's. The arguments are of the peers that stay.
 */
void tw_ledger_set_suspects_aside(tw_ledger *ledger, tw_in_kernel in_kernel, unsigned peers);

/* Takes the frames that were set aside to be lost; and all the frames. */
void tw_ledger_write_off_aside(tw_ledger *ledger);
void tw_ledger_write_off(tw_ledger *ledger);

/* Forgets the frames that are lost, and tells `lost` of each unless that is NULL. */
void tw_ledger_report(tw_ledger *ledger, tw_undelivered_fn *lost, void *user);

#endif
