#include "sglang/stage/notify.h"

#include <stdlib.h>

#include "sglang/protocol/notice.h"

static bool send_to(tw_sglang_stage *stage, tw_peer *peer, tw_span notice)
{
    tw_error error;
    tw_error_clear(&error);
    return peer && tw_peer_send(&stage->router.peers, peer, notice, true, &error);
}

/* Only the router in front of the workers sees them register. Other stages know the workers to
 * which they have sent something. */
void tw_broadcast_notice(tw_sglang_stage *stage, tw_span notice)
{
    const tw_peers *peers = &stage->router.peers;
    bool any_registered = false;
    for (size_t i = 0; i < peers->count; i++)
        any_registered |= peers->all[i]->registered;
    for (size_t i = 0; i < peers->count; i++) {
        if (any_registered ? peers->all[i]->registered : peers->all[i]->is_worker)
            (void)send_to(stage, peers->all[i], notice);
    }
}

void tw_forward_notice(tw_sglang_stage *stage, tw_span notice)
{
    if (!send_to(stage, stage->way_back, notice))
        tw_broadcast_notice(stage, notice);
}

static void deliver(tw_sglang_stage *stage, tw_peer *via, tw_span route, tw_span notice)
{
    if (send_to(stage, via, notice))
        return;
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_peer *worker = tw_peers_reach(&stage->router.peers, route, &ignored);
    if (worker)
        (void)send_to(stage, worker, notice);
    else
        tw_forward_notice(stage, notice);
}

bool tw_send_uncounted_notice(tw_sglang_stage *stage, tw_peer *via, const tw_lost_request *request,
                              const char *reason)
{
    const tw_message_info *abort = stage->protocol.by_role[TW_ROLE_ABORT];
    tw_error error;
    tw_error_clear(&error);
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    const bool is_written = abort && tw_notice_write(abort, request, reason, &w);
    if (is_written)
        deliver(stage, via, request->route, tw_written(&w));
    free(w.start);
    return is_written;
}

void tw_send_notice(tw_sglang_stage *stage, tw_peer *via, const tw_lost_request *request,
                    tw_cause cause, const char *reason)
{
    if (tw_send_uncounted_notice(stage, via, request, reason))
        stage->router.peers.counters.failed[cause]++;
}

void tw_notify_unrouted(tw_sglang_stage *stage, const tw_lost_request *request, const char *reason)
{
    tw_peers *peers = &stage->router.peers;
    const tw_span rid = request->rid.data ? request->rid : tw_span_of("");
    peers->counters.unrouted++;
    tw_log_line(&peers->log, TW_SEVERITY_WARNING, "cannot route %.*s%s%.*s: %s",
                TW_SHOW(request->message), rid.size > 0 ? " of " : "", TW_SHOW(rid), reason);
    stage->fail_request(stage, request, TW_CAUSE_DELIVERY, reason);
}

/* Whole frames */

typedef struct loss {
    tw_sglang_stage *stage;
    const char *reason;
    tw_cause cause;
} loss;

static void visit_unrouted(void *context, const tw_lost_request *request)
{
    const loss *l = context;
    tw_notify_unrouted(l->stage, request, l->reason);
}

void tw_notify_all_unrouted(tw_sglang_stage *stage, tw_span message, const char *reason)
{
    loss l = {.stage = stage, .reason = reason};
    if (!tw_find_lost_requests(message, visit_unrouted, &l).data)
        tw_peers_drop(&stage->router.peers, NULL, message, reason);
}

static void visit_dropped(void *context, const tw_lost_request *request)
{
    const loss *l = context;
    const bool is_junk =
        request->rid.size == 0 && !tw_names_find(&l->stage->protocol.by_name, request->message);
    if (!is_junk)
        l->stage->fail_request(l->stage, request, l->cause, l->reason);
}

void tw_notify_dropped(void *stage, const tw_peer *peer, tw_span frame, const char *reason)
{
    loss l = {stage, reason, peer ? TW_CAUSE_DELIVERY : TW_CAUSE_DECODE};
    /* If a notice that the tokenizer's side did not take got a notice of its own, that one would be
     * dropped too, and so on without end. */
    const bool was_last_hop = !peer || peer->is_worker || peer == l.stage->way_back;
    if (!was_last_hop || !tw_is_notice(frame))
        (void)tw_find_lost_requests(frame, visit_dropped, &l);
}
