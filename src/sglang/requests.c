/* From the tokenizer workers to the scheduler. Most messages pass straight through. */
#include "router/routed_frame.h"

static void relay(tw_passage *p, tw_span frame)
{
    tw_outlet_send(&p->router->outlets, p->router->targets[0], frame);
}

static bool register_worker(tw_passage *p)
{
    tw_span endpoint = tw_envelope_text(&p->envelope, TW_LABEL_WORKER);
    tw_outlet *worker = tw_outlets_reach(&p->router->outlets, endpoint, &p->error);
    if (!worker)
        return false;
    if (!worker->registered)
        tw_outlets_log(&p->router->outlets, TW_SEVERITY_INFO, "registered tokenizer worker %.*s",
                       (int)endpoint.size, endpoint.data);
    worker->registered = true;
    return true;
}

static bool announce_pause(tw_passage *p, bool paused)
{
    const tw_meaning *notice = p->router->protocol.by_role[TW_ROLE_PAUSE_NOTICE];
    if (!notice)
        return TW_FAIL(&p->error, TW_ERR_UNSUPPORTED, 0, "the schema has no way to announce %s",
                       p->envelope.meaning->name);
    const tw_span texts[TW_LABEL_COUNT] = {
        [TW_LABEL_CONTROL_ID] = tw_envelope_text(&p->envelope, TW_LABEL_CONTROL_ID),
    };
    if (!tw_compose(notice, texts, paused ? TW_LABEL_IS_PAUSE : TW_LABEL_NONE,
                    tw_passage_redraft(p)))
        return false;
    for (tw_outlet *worker = p->router->outlets.first; worker; worker = worker->next) {
        if (worker->registered)
            tw_outlet_send(&p->router->outlets, worker, tw_passage_draft(p));
    }
    /* In this mode the worker aborts the requests itself, and the scheduler runs on. */
    tw_span mode = tw_envelope_text(&p->envelope, TW_LABEL_MODE);
    if (!paused || !tw_span_is(mode, "abort"))
        relay(p, p->frame);
    return true;
}

static bool relay_abort(tw_passage *p)
{
    /* Only an abort from a worker other than the request's own can overtake the request. */
    int64_t from_another;
    tw_span rid = tw_envelope_text(&p->envelope, TW_LABEL_RID);
    if (rid.data && tw_envelope_int(&p->envelope, TW_LABEL_FROM_NON_OWNER, &from_another) &&
        from_another &&
        !tw_early_aborts_add(&p->router->early_aborts, rid, tw_router_now(p->router)))
        tw_outlets_log(&p->router->outlets, TW_SEVERITY_ERROR, "no memory to remember an abort");
    relay(p, p->frame);
    return true;
}

/* Requests */

typedef bool request_step(tw_passage *p, const tw_envelope *request);

static bool for_each_request(tw_passage *p, request_step *step)
{
    if (p->envelope.meaning->role == TW_ROLE_REQUEST)
        return step(p, &p->envelope);
    tw_requests requests;
    bool ok = tw_requests_open(&requests, &p->envelope, &p->error);
    for (tw_envelope request; ok && requests.left > 0;)
        ok = tw_requests_next(&requests, &p->router->protocol, &request) && step(p, &request);
    return ok;
}

/* A request counts toward the rank that it names, or toward the only one. */
static bool count_request(tw_passage *p, const tw_envelope *request)
{
    const tw_router_options *options = &p->router->options;
    int64_t rank = 0;
    bool known = tw_envelope_is_nil(request, TW_LABEL_RANK)
                     ? options->relayed_ranks == 1
                     : tw_envelope_int(request, TW_LABEL_RANK, &rank);
    if (known && (size_t)rank < options->relayed_ranks) {
        options->relayed[2 * rank]++;
        options->relayed[2 * rank + 1] += (int64_t)tw_envelope_input_length(request);
    }
    return true;
}

static bool repeat_early_abort(tw_passage *p, const tw_envelope *request)
{
    tw_router *router = p->router;
    const tw_span texts[TW_LABEL_COUNT] = {
        [TW_LABEL_RID] = tw_envelope_text(request, TW_LABEL_RID),
    };
    if (!tw_early_aborts_take(&router->early_aborts, texts[TW_LABEL_RID], tw_router_now(router)))
        return true;
    if (tw_compose(router->protocol.by_role[TW_ROLE_ABORT], texts, TW_LABEL_NONE,
                   tw_passage_redraft(p))) {
        relay(p, tw_passage_draft(p));
    } else {
        /* The request has gone, so it must not be dropped: that would take back its buffers. */
        tw_note_unrouted(router, router->protocol.by_role[TW_ROLE_ABORT], texts[TW_LABEL_RID],
                         p->error.message);
        tw_error_clear(&p->error);
    }
    return true;
}

static bool relay_requests(tw_passage *p)
{
    /* First, so that the scheduler never takes in a request that has not been counted. */
    if (!for_each_request(p, count_request))
        return false;
    relay(p, p->frame);
    return !tw_early_aborts_any(&p->router->early_aborts) ||
           for_each_request(p, repeat_early_abort);
}

bool tw_route_requests(tw_passage *p)
{
    if (!tw_passage_read(p))
        return false;
    switch (p->envelope.meaning->role) {
    case TW_ROLE_REQUEST:
    case TW_ROLE_REQUEST_BATCH:
        return relay_requests(p);
    case TW_ROLE_REGISTRATION:
        return register_worker(p);
    case TW_ROLE_PAUSE:
        return announce_pause(p, true);
    case TW_ROLE_CONTINUE:
        return announce_pause(p, false);
    case TW_ROLE_ABORT:
        return relay_abort(p);
    default:
        relay(p, p->frame);
        return true;
    }
}
