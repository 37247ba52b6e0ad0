#include "sglang/stage/notify.h"

#include <stdlib.h>

static bool send_to(tw_routing *routing, tw_peer *peer, tw_span notice)
{
    tw_error error;
    tw_error_clear(&error);
    return peer && tw_peer_send(&routing->router.peers, peer, notice, true, &error);
}

/* Whichever of them has the request will know its id. */
static void send_to_every_worker(tw_routing *routing, tw_span notice)
{
    const tw_peers *peers = &routing->router.peers;
    bool any_registered = false;
    for (size_t i = 0; i < peers->count; i++)
        any_registered |= peers->all[i]->registered;
    for (size_t i = 0; i < peers->count; i++) {
        if (any_registered ? peers->all[i]->registered : peers->all[i]->is_worker)
            (void)send_to(routing, peers->all[i], notice);
    }
}

void tw_forward_notice(tw_routing *routing, tw_span notice)
{
    /* A router that listens to outputs is itself where the way back leads. */
    if (routing->options.inputs[TW_FLOW_OUTPUTS] || !send_to(routing, routing->way_back, notice))
        send_to_every_worker(routing, notice);
}

static void send_notice(tw_routing *routing, const tw_lost_request *request, tw_span notice)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    if (routing->options.relays_notices && request->rid.size > 0 &&
        send_to(routing, tw_detokenizer_of(routing, request->rid, request->route), notice))
        return;
    tw_peer *worker = tw_has_one_tokenizer(routing)
                          ? NULL
                          : tw_peers_reach(&routing->router.peers, request->route, &ignored);
    if (worker)
        (void)send_to(routing, worker, notice);
    else if (!send_to(routing, routing->way_back, notice))
        send_to_every_worker(routing, notice);
}

static void notify(tw_routing *routing, const tw_lost_request *request, tw_cause cause,
                   const char *reason)
{
    const tw_message_info *abort = routing->protocol.by_role[TW_ROLE_ABORT];
    tw_error error;
    tw_error_clear(&error);
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    /* A detokenizer knows the route that a row leaves out, and may never get the last row. */
    tw_request_state *state = tw_states_find(&routing->detokenizer.states, request->rid);
    tw_lost_request routed = *request;
    if (state && !routed.route.data)
        routed.route = state->route;
    if (abort && tw_notice_write(abort, &routed, reason, &w)) {
        routing->router.peers.counters.failed[cause]++;
        send_notice(routing, &routed, (tw_span){w.start, tw_writer_size(&w)});
    }
    tw_states_remove(&routing->detokenizer.states, state);
    free(w.start);
}

void tw_notify_unrouted(tw_routing *routing, const tw_lost_request *request, const char *reason)
{
    tw_peers *peers = &routing->router.peers;
    const tw_span rid = request->rid.data ? request->rid : tw_span_of("");
    peers->counters.unrouted++;
    tw_log_line(&peers->log, TW_SEVERITY_WARNING, "cannot route %.*s%s%.*s: %s",
                TW_SHOW(request->message), rid.size > 0 ? " of " : "", TW_SHOW(rid), reason);
    notify(routing, request, TW_CAUSE_DELIVERY, reason);
}

typedef struct loss {
    tw_routing *routing;
    const char *reason;
    tw_cause cause;
} loss;

static void visit_unrouted(void *context, const tw_lost_request *request)
{
    const loss *l = context;
    tw_notify_unrouted(l->routing, request, l->reason);
}

void tw_notify_all_unrouted(tw_routing *routing, tw_span message, const char *reason)
{
    loss l = {.routing = routing, .reason = reason};
    if (!tw_find_lost_requests(message, visit_unrouted, &l).data)
        tw_peers_drop(&routing->router.peers, NULL, message, reason);
}

static void visit_lost(void *context, const tw_lost_request *request)
{
    const loss *l = context;
    const bool is_junk =
        request->rid.size == 0 && !tw_names_find(&l->routing->protocol.by_name, request->message);
    if (!is_junk)
        notify(l->routing, request, l->cause, l->reason);
}

void tw_notify_loss(void *routing, const tw_peer *peer, tw_span frame, const char *reason)
{
    /* A notice that the tokenizer side did not take gets none of its own, or they would not end. */
    loss l = {routing, reason, peer ? TW_CAUSE_DELIVERY : TW_CAUSE_DECODE};
    if ((!peer || peer->is_worker || peer == l.routing->way_back) && tw_is_notice(frame))
        return;
    (void)tw_find_lost_requests(frame, visit_lost, &l);
}
