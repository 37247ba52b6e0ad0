/* A socket that is not borrowed. */
#ifndef TW_TRANSPORT_ZMQ_OWN_SOCKET_H
#define TW_TRANSPORT_ZMQ_OWN_SOCKET_H

#include "transport/zmq/borrowed.h"
#include "transport/zmq/ledger.h"
#include "transport/zmq/monitor.h"

typedef struct tw_own_socket {
    tw_zmq_borrowed head;
    void *context;
    tw_pattern pattern;
    unsigned endpoints;
    bool keeps_track, is_lent, shares_context;
    bool dials;         /* it connects to an endpoint that can refuse it */
    bool has_keys;      /* for one of those */
    bool is_gullible;   /* libzmq would take a server of another protocol there for a peer */
    bool sheds_frames;  /* they can leave its queue although the monitor has heard of no peer */
    bool is_in_message; /* between two parts of one, when it has room even without a peer */
    bool is_local;      /* it has an ipc:// endpoint */
    bool has_queue;     /* which closing would drop. Over inproc, the receiver has it */
    tw_monitor monitor;
    tw_ledger ledger;
    uint64_t polled_at;    /* when a poll last asked the monitor, roughly */
    size_t settle_at;      /* written bytes */
    size_t refused_frames; /* that refusals may have cost, and that nobody has been told of */
} tw_own_socket;

/* NULL for a borrowed one. */
static inline tw_own_socket *tw_own(tw_socket *socket)
{
    return ((tw_zmq_borrowed *)socket)->is_own ? (tw_own_socket *)socket : NULL;
}

#endif
