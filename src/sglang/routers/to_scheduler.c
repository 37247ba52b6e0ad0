/* The flow from the tokenizer workers to the scheduler. Most messages pass straight through. */
#include "sglang/routers/routing.h"

static void relay(tw_routed_frame *f, tw_span frame)
{
    tw_routed_send(f, tw_routing_of(f)->targets[0], frame);
}

static bool register_worker(tw_routed_frame *f)
{
    tw_span endpoint = tw_envelope_text(&f->envelope, TW_LABEL_WORKER);
    tw_peer *worker = tw_peers_reach(f->peers, endpoint, &f->error);
    if (!worker)
        return false;
    if (!worker->registered)
        tw_log_line(&f->peers->log, TW_SEVERITY_INFO, "registered tokenizer worker %.*s",
                    (int)endpoint.size, endpoint.data);
    worker->registered = true;
    return true;
}

static bool announce_pause(tw_routed_frame *f, bool paused)
{
    const tw_message_info *notice = f->stage->protocol.by_role[TW_ROLE_PAUSE_NOTICE];
    if (!notice)
        return TW_FAIL(&f->error, TW_ERR_UNSUPPORTED, 0, "the schema has no way to announce %s",
                       f->envelope.info->name);
    const tw_span texts[TW_LABEL_COUNT] = {
        [TW_LABEL_CONTROL_ID] = tw_envelope_text(&f->envelope, TW_LABEL_CONTROL_ID),
    };
    if (!tw_compose(notice, texts, paused ? TW_LABEL_IS_PAUSE : TW_LABEL_NONE,
                    tw_routed_redraft(f)))
        return false;
    for (size_t i = 0; i < f->peers->count; i++) {
        if (f->peers->all[i]->registered)
            tw_routed_send(f, f->peers->all[i], tw_routed_draft(f));
    }
    /* In this mode the worker aborts the requests itself, and the scheduler runs on. */
    tw_span mode = tw_envelope_text(&f->envelope, TW_LABEL_MODE);
    if (!paused || !tw_span_is(mode, "abort"))
        relay(f, f->frame);
    return true;
}

static bool relay_abort(tw_routed_frame *f)
{
    /* Only an abort from a worker other than the request's own can overtake the request. */
    int64_t from_another;
    tw_span rid = tw_envelope_text(&f->envelope, TW_LABEL_RID);
    if (rid.data && tw_envelope_int(&f->envelope, TW_LABEL_FROM_NON_OWNER, &from_another) &&
        from_another &&
        !tw_early_aborts_add(&tw_routing_of(f)->early_aborts, rid, f->peers->host->now()))
        tw_log_line(&f->peers->log, TW_SEVERITY_ERROR, "no memory to remember an abort");
    relay(f, f->frame);
    return true;
}

/* Requests */

/* A request counts toward the rank that it names, or toward the only one. Count it before it is
 * relayed, so that the scheduler never takes in one that has not been counted. */
static void count_request(tw_routed_frame *f, const tw_envelope *request)
{
    const tw_routing_options *options = &tw_routing_of(f)->options;
    int64_t rank = 0;
    bool known = tw_envelope_is_nil(request, TW_LABEL_RANK)
                     ? options->relayed_ranks == 1
                     : tw_envelope_int(request, TW_LABEL_RANK, &rank);
    if (known && (size_t)rank < options->relayed_ranks) {
        options->relayed[2 * rank]++;
        options->relayed[2 * rank + 1] += (int64_t)tw_envelope_input_length(request);
    }
}

/* If this request's abort came before it, sends that abort again, now that the request has gone. */
static void repeat_early_abort(tw_routed_frame *f, const tw_envelope *request)
{
    tw_routing *routing = tw_routing_of(f);
    const tw_span texts[TW_LABEL_COUNT] = {
        [TW_LABEL_RID] = tw_envelope_text(request, TW_LABEL_RID),
    };
    /* Without the outputs, this is the only way to know that a later abort is not early. */
    if (!routing->options.inputs[TW_FLOW_OUTPUTS])
        tw_early_aborts_note_request(&routing->early_aborts, texts[TW_LABEL_RID]);
    if (!tw_early_aborts_any(&routing->early_aborts) ||
        !tw_early_aborts_take(&routing->early_aborts, texts[TW_LABEL_RID], f->peers->host->now()))
        return;
    if (tw_compose(f->stage->protocol.by_role[TW_ROLE_ABORT], texts, TW_LABEL_NONE,
                   tw_routed_redraft(f)))
        relay(f, tw_routed_draft(f));
    else
        tw_log_line(&f->peers->log, TW_SEVERITY_ERROR, "cannot repeat the abort of %.*s: %s",
                    TW_SHOW(texts[TW_LABEL_RID]), f->error.message);
}

static void relay_request(tw_routed_frame *f, const tw_envelope *request, tw_span frame)
{
    relay(f, frame);
    repeat_early_abort(f, request);
}

/* A batch goes on as it came. If it has a bad request, the scheduler would refuse the whole batch,
 * so then the requests go one by one. */
static bool relay_batch(tw_routed_frame *f)
{
    const tw_routing *routing = tw_routing_of(f);
    tw_wire_cursor requests;
    tw_envelope request;
    if (!tw_requests_open(&requests, &f->envelope, &f->error))
        return false;
    bool is_whole = true;
    for (tw_wire_cursor r = requests; r.left > 0;) {
        if (tw_requests_next(&r, &f->envelope, &f->stage->protocol, &request))
            count_request(f, &request);
        else
            is_whole = false;
    }
    tw_error_clear(&f->error);
    if (!is_whole)
        return tw_routed_read(f) && tw_routed_unbatch(f, relay_request);

    relay(f, f->frame);
    if (routing->options.inputs[TW_FLOW_OUTPUTS] && !tw_early_aborts_any(&routing->early_aborts))
        return true;
    while (requests.left > 0 &&
           tw_requests_next(&requests, &f->envelope, &f->stage->protocol, &request))
        repeat_early_abort(f, &request);
    return true;
}

bool tw_route_to_scheduler(tw_routed_frame *f)
{
    if (!tw_routed_read(f))
        return false;
    switch (f->envelope.info->role) {
    case TW_ROLE_REQUEST:
        count_request(f, &f->envelope);
        relay_request(f, &f->envelope, f->frame);
        return true;
    case TW_ROLE_REQUEST_BATCH:
        return relay_batch(f);
    case TW_ROLE_REGISTRATION:
        return register_worker(f);
    case TW_ROLE_PAUSE:
        return announce_pause(f, true);
    case TW_ROLE_CONTINUE:
        return announce_pause(f, false);
    case TW_ROLE_ABORT:
        return relay_abort(f);
    default:
        relay(f, f->frame);
        return true;
    }
}
