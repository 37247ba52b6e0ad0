#include "sglang/notice.h"

#include <stdio.h>
#include <stdlib.h>

#define ERROR_TYPE "TransportError"

enum {
    INTERNAL_SERVER_ERROR = 500,
    MAX_TEXT = 600,
    MAX_NAME = 100,
};

bool tw_is_notice(const tw_routing *routing, tw_span message_name, tw_span frame)
{
    const tw_meaning *abort = routing->protocol.by_role[TW_ROLE_ABORT];
    return abort && tw_span_is(message_name, abort->name) &&
           memmem(frame.data, frame.size, ERROR_TYPE, strlen(ERROR_TYPE));
}

static void write_entry(tw_writer *w, const char *key, const char *text)
{
    tw_write_str(w, tw_span_of(key));
    tw_write_str(w, tw_span_of(text));
}

static bool compose(const tw_meaning *abort, const tw_subject *subject, const char *reason,
                    tw_writer *w)
{
    char text[MAX_TEXT], name[MAX_NAME + 1];
    (void)snprintf(text, sizeof text, "tokenwire: %s", reason);
    (void)snprintf(name, sizeof name, "%.*s", TW_SHOW(subject->message));
    tw_make_printable(text);
    tw_make_printable(name);

    tw_writer finish = tw_writer_on_heap(w->max_size, w->error);
    tw_write_length(&finish, TW_MAP, 5);
    write_entry(&finish, "type", "abort");
    tw_write_str(&finish, tw_span_of("status_code"));
    tw_write_uint(&finish, INTERNAL_SERVER_ERROR);
    write_entry(&finish, "err_type", ERROR_TYPE);
    write_entry(&finish, "message", text);
    write_entry(&finish, "lost", name);
    const tw_span values[TW_LABEL_COUNT] = {
        [TW_LABEL_RID] = subject->rid.data ? subject->rid : tw_span_of(""),
        [TW_LABEL_ROUTE] = subject->route,
        [TW_LABEL_REASON] = tw_span_of(text),
        [TW_LABEL_FINISH] = {finish.start, tw_writer_size(&finish)},
    };
    bool ok = tw_writer_finish(&finish) && tw_compose(abort, values, TW_LABEL_NONE, w);
    free(finish.start);
    return ok;
}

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

static void send_notice(tw_routing *routing, const tw_subject *subject, tw_span notice)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    if (routing->options.relays_notices && subject->rid.size > 0 &&
        send_to(routing, tw_detokenizer_of(routing, subject->rid, subject->route), notice))
        return;
    tw_peer *worker = tw_has_one_tokenizer(routing)
                          ? NULL
                          : tw_peers_reach(&routing->router.peers, subject->route, &ignored);
    if (worker)
        (void)send_to(routing, worker, notice);
    else if (!send_to(routing, routing->way_back, notice))
        send_to_every_worker(routing, notice);
}

static void notify(tw_routing *routing, const tw_subject *subject, tw_cause cause,
                   const char *reason)
{
    const tw_meaning *abort = routing->protocol.by_role[TW_ROLE_ABORT];
    tw_error error;
    tw_error_clear(&error);
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    /* A detokenizer knows the route that a row leaves out, and may never get the last row. */
    tw_request_state *state = tw_states_find(&routing->detokenizer.states, subject->rid);
    tw_subject routed = *subject;
    if (state && !routed.route.data)
        routed.route = state->route;
    if (abort && compose(abort, &routed, reason, &w)) {
        routing->router.peers.counters.failed[cause]++;
        send_notice(routing, &routed, (tw_span){w.start, tw_writer_size(&w)});
    }
    tw_states_remove(&routing->detokenizer.states, state);
    free(w.start);
}

void tw_notify_unrouted(tw_routing *routing, const tw_subject *subject, const char *reason)
{
    tw_peers *peers = &routing->router.peers;
    const tw_span rid = subject->rid.data ? subject->rid : tw_span_of("");
    peers->counters.unrouted++;
    tw_log_line(&peers->log, TW_SEVERITY_WARNING, "cannot route %.*s%s%.*s: %s",
                TW_SHOW(subject->message), rid.size > 0 ? " of " : "", TW_SHOW(rid), reason);
    notify(routing, subject, TW_CAUSE_DELIVERY, reason);
}

typedef struct loss {
    tw_routing *routing;
    const char *reason;
    tw_span frame;
    tw_cause cause;
    bool spares_notices;
} loss;

static void visit_unrouted(void *context, const tw_subject *subject)
{
    const loss *l = context;
    tw_notify_unrouted(l->routing, subject, l->reason);
}

void tw_notify_all_unrouted(tw_routing *routing, tw_span message, const char *reason)
{
    loss l = {.routing = routing, .reason = reason};
    if (!tw_subjects_of(message, visit_unrouted, &l).data)
        tw_peers_drop(&routing->router.peers, NULL, message, reason);
}

static void visit_lost(void *context, const tw_subject *subject)
{
    const loss *l = context;
    const bool is_junk =
        subject->rid.size == 0 && !tw_names_find(&l->routing->protocol.by_name, subject->message);
    if (is_junk)
        return;
    if (!l->spares_notices || !tw_is_notice(l->routing, subject->message, l->frame))
        notify(l->routing, subject, l->cause, l->reason);
}

void tw_notify_loss(void *routing, const tw_peer *peer, tw_span frame, const char *reason)
{
    /* A notice that the tokenizer side did not take gets none of its own, or they would not end. */
    loss l = {routing, reason, frame, peer ? TW_CAUSE_DELIVERY : TW_CAUSE_DECODE, true};
    l.spares_notices = !peer || peer->is_worker || peer == l.routing->way_back;
    (void)tw_subjects_of(frame, visit_lost, &l);
}
