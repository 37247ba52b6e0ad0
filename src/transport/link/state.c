#include "transport/link/state.h"

#include "base/descriptors.h"
#include "transport/zmq/socket.h"

enum {
    RESERVE = 16,       /* descriptors that peers must leave to the program */
    MOST_PIPES = 16384, /* each of which takes two of a process's 65,000 mappings */
};

/* Meeting peers */

/* Those that must wait stay in the listener's queue, where their frames are safe. */
static bool make_room_for_peer(tw_link *l)
{
    const size_t pipes = l->end.pipes.count;
    l->is_crowded =
        l->is_crowded && pipes > 0 && (pipes >= MOST_PIPES || !tw_has_descriptors(RESERVE));
    return !l->is_crowded || (!l->sends && tw_receiver_evict(&l->receiver));
}

static void add_peer(tw_link *l, tw_endpoint *e, int connection)
{
    tw_dial *dial = e->binds ? NULL : &e->dial;
    l->is_crowded |=
        (size_t)connection + RESERVE >= tw_descriptor_limit() || l->end.pipes.count >= MOST_PIPES;
    if (l->sends)
        (void)tw_sender_add(&l->sender, connection, dial, e->has_limited_peer);
    else
        (void)tw_receiver_add(&l->receiver, connection, dial);
}

static void meet(tw_link *l, tw_endpoint *e, bool is_urgent)
{
    for (; !e->binds || make_room_for_peer(l); is_urgent = e->binds) {
        const int connection = tw_endpoint_meet(e, is_urgent);
        if (connection < 0) {
            l->is_crowded |= e->binds && e->dial.due; /* it may have failed to accept */
            return;
        }
        add_peer(l, e, connection);
    }
    tw_endpoint_pause(e);
}

void tw_link_meet_now(tw_link *l)
{
    for (size_t i = 0; i < l->endpoints.count; i++)
        meet(l, l->endpoints.items[i], true);
}

/* A sender that has nothing to send does not dial, so it costs nothing while its receiver is away.
 */
static void meet_when_due(tw_link *l)
{
    const bool wants_peers =
        !l->sends || l->sender.queue.first || l->end.is_awaited || l->endpoints.count > 1;
    for (size_t i = 0; i < l->endpoints.count; i++) {
        tw_endpoint *e = l->endpoints.items[i];
        if (e->binds ? e->dial.due != 0 : wants_peers)
            meet(l, e, false);
    }
}

bool tw_link_check_admission(tw_link *l, tw_error *error)
{
    for (size_t i = 0; i < l->endpoints.count; i++) {
        const tw_endpoint *e = l->endpoints.items[i];
        if (!e->is_plain)
            return true;
    }
    return !l->end.zmq || tw_zmq_check_admission(l->end.zmq, error);
}

/* Events */

static void tend_sender(tw_link *l, tw_event_kind kind, tw_pipe *pipe)
{
    if (pipe)
        tw_sender_tend_pipe(&l->sender, pipe);
    else if (kind == TW_EVENT_ZMQ || kind == TW_EVENT_MONITOR)
        tw_sender_tend_zmq(&l->sender);
}

static tw_pipe *pipe_of(const tw_link *l, uint32_t tag)
{
    return tag % TW_EVENT_KINDS == TW_EVENT_PIPE
               ? tw_places_get(&l->end.pipes, tag / TW_EVENT_KINDS)
               : NULL;
}

static void check_stop(tw_link *l)
{
    if (l->stop_descriptor >= 0 && tw_is_readable(l->stop_descriptor) && !l->failure)
        l->failure = "it has been stopped";
}

void tw_link_tend(tw_link *l, uint32_t tag)
{
    const tw_event_kind kind = tag % TW_EVENT_KINDS;
    tw_endpoint *e =
        kind == TW_EVENT_ENDPOINT ? tw_places_get(&l->endpoints, tag / TW_EVENT_KINDS) : NULL;
    tw_pipe *pipe = pipe_of(l, tag);
    if (l->sends && l->end.is_withdrawn)
        return;
    if (e)
        meet(l, e, true);
    else if (kind == TW_EVENT_STOP)
        check_stop(l);
    else if (kind == TW_EVENT_NUDGE)
        l->sends ? tw_sender_tend_alarm(&l->sender) : tw_receiver_tend_alarm(&l->receiver);
    else if (l->sends)
        tend_sender(l, kind, pipe);
    else if (pipe)
        tw_receiver_tend_pipe(&l->receiver, pipe);
    meet_when_due(l);
    if (kind != TW_EVENT_NUDGE || l->end.pipes.count > 0 || l->end.zmq || l->end.is_direct)
        tw_end_wake_owner(&l->end);
}

static void act_as_owner(tw_link *l, uint32_t tag)
{
    const tw_event_kind kind = tag % TW_EVENT_KINDS;
    tw_pipe *pipe = pipe_of(l, tag);
    if (l->sends) {
        tend_sender(l, kind, pipe);
        meet_when_due(l);
    } else if (pipe && pipe->is_greeted) {
        tw_end_wake_pipe(&l->end, pipe);
    } else if (kind == TW_EVENT_ZMQ) {
        l->receiver.zmq_is_awake = true;
    } else if (kind == TW_EVENT_MONITOR && l->end.zmq) {
        tw_zmq_count_peers(l->end.zmq);
    }
}

bool tw_link_collect(tw_link *l, int timeout, bool outlasts_stops)
{
    uint32_t tags[TW_EVENT_BATCH];
    int count = TW_EVENT_BATCH;
    l->since_collect = 0;
    for (; count == TW_EVENT_BATCH; timeout = TW_NO_WAIT) {
        if (timeout != TW_NO_WAIT) {
            l->end.is_awaited = true;
            tw_link_unlock(l);
        }
        count = tw_events_collect(&l->end.events, timeout, outlasts_stops, tags);
        if (timeout != TW_NO_WAIT) {
            (void)tw_link_lock(&l->base);
            l->end.is_awaited = false;
        }
        for (int i = 0; i < count; i++)
            act_as_owner(l, tags[i]);
    }
    return count >= 0;
}
