/* How a link is opened, and what it counts. */
#ifndef TW_TRANSPORT_LINK_OPTIONS_H
#define TW_TRANSPORT_LINK_OPTIONS_H

#include "base/counters.h"
#include "transport/transport.h"

typedef struct tw_link_options {
    tw_pattern pattern;    /* TW_PUSH or TW_PULL */
    void *context;         /* of ZeroMQ, or NULL for the one that the process shares */
    tw_counters *counters; /* in which what goes by a pipe is counted, or NULL */

    /* The milliseconds for which unreceived frames wait for a receiver to come, when the link is
     * drained; or TW_FOREVER. With 0 they wait for nothing, and their loss is no error. */
    int linger;
    bool drains_at_exit;

    /* It takes a frame only while a receiver is there, and knows what a plain one has not read. */
    bool keeps_track;
    /* The slots that it receives keep their descriptors, so they can be sent on with no copy. */
    bool passes_slots_on;
    /* Only a signal's handler interrupts a wait, as with ZeroMQ, and not a stop of the process.
     * That is for a caller who may not try again, since it costs each wait a system call. */
    bool outlasts_stops;
} tw_link_options;

/* Of the messages that a link has been given, or has returned. */
typedef struct tw_link_totals {
    uint64_t messages;
    uint64_t bytes;   /* with those of their slots */
    uint64_t linked;  /* the messages that went by a pipe */
    uint64_t waiting; /* those that are not yet received, as far as this end can see */
} tw_link_totals;

static inline void tw_count_frame(tw_link_totals *totals, const tw_frame *frame)
{
    totals->messages += !frame->more;
    totals->bytes += frame->bytes.size;
    for (size_t i = 0; i < frame->slots.count; i++)
        totals->bytes += frame->slots.items[i].ref.size;
}

#endif
