/* The data-parallel controller: requests go to one rank each, and control messages to many. */
#include <stdlib.h>

#include "router/routed_frame.h"
#include "sglang/loads.h"

/* A snapshot wipes out the estimates that keep a burst from landing on one rank. */
#define LOADS_INTERVAL_NS ((uint64_t)20 * 1000 * 1000)

#define HEALTH_CHECK_PREFIX "HEALTH_CHECK"

static void refresh_loads(tw_router *router)
{
    if (!router->options.loads_path || !tw_balancer_uses_loads(&router->balancer))
        return;
    uint64_t now = tw_router_now(router);
    if (now < router->loads_due)
        return;
    tw_error error = {0};
    if (tw_loads_read(router->options.loads_path, &router->balancer, &error) || error.status)
        router->loads_due = now + LOADS_INTERVAL_NS;
    if (error.status && !router->loads_refused)
        tw_outlets_log(&router->outlets, TW_SEVERITY_WARNING, "%s", error.message);
    router->loads_refused = error.status != TW_OK;
}

/* Requests */

/* Tells the client, who would otherwise wait for ever. */
static void refuse(tw_router *router, const tw_envelope *request, const char *reason)
{
    const tw_span texts[TW_LABEL_COUNT] = {
        [TW_LABEL_RID] = tw_envelope_text(request, TW_LABEL_RID),
        [TW_LABEL_ROUTE] = tw_envelope_text(request, TW_LABEL_ROUTE),
        [TW_LABEL_REASON] = tw_span_of(reason),
    };
    tw_note_unrouted(router, request->meaning, texts[TW_LABEL_RID], reason);
    if (request->flags & TW_FLAG_POOLED)
        tw_release_slots_in(&router->outlets.senders, request->fields);

    const tw_meaning *abort = router->protocol.by_role[TW_ROLE_ABORT];
    if (!abort || texts[TW_LABEL_RID].size == 0) /* an empty id would match every request */
        return;
    tw_error error = {0};
    tw_outlet *back = router->abort_outlet;
    if (!back)
        back = tw_outlets_reach(&router->outlets, texts[TW_LABEL_ROUTE], &error);
    tw_writer w = tw_writer_on_heap(router->options.limits.max_frame, &error);
    if (back && tw_compose(abort, texts, TW_LABEL_NONE, &w))
        tw_outlet_send(&router->outlets, back, (tw_span){w.start, tw_writer_size(&w)});
    free(w.start);
}

static bool not_an_integer(tw_label label, tw_error *error)
{
    return TW_FAIL(error, TW_ERR_MALFORMED, 0, "%s must be an integer", tw_label_name(label));
}

static bool describe(const tw_balancer *b, const tw_envelope *request, tw_dispatch *d,
                     tw_error *error)
{
    tw_span rid = tw_envelope_text(request, TW_LABEL_RID), prefix = tw_span_of(HEALTH_CHECK_PREFIX);
    *d = (tw_dispatch){
        .health_check = rid.size >= prefix.size && memcmp(rid.data, prefix.data, prefix.size) == 0,
        .pinned = !tw_envelope_is_nil(request, TW_LABEL_RANK),
        .has_room = !tw_envelope_is_nil(request, TW_LABEL_ROOM),
    };
    if (d->pinned)
        return tw_envelope_int(request, TW_LABEL_RANK, &d->pinned_rank) ||
               not_an_integer(TW_LABEL_RANK, error);
    if (b->settings.method == TW_FOLLOW_BOOTSTRAP_ROOM && d->has_room)
        return tw_envelope_remainder(request, TW_LABEL_ROOM, (uint32_t)b->count, &d->room) ||
               not_an_integer(TW_LABEL_ROOM, error);
    if (b->settings.method == TW_TOTAL_TOKENS)
        d->tokens = tw_envelope_input_length(request);
    return true;
}

static void dispatch(tw_router *router, const tw_envelope *request, tw_span frame)
{
    tw_error reason;
    tw_error_clear(&reason);
    tw_dispatch d;
    size_t rank;
    if (describe(&router->balancer, request, &d, &reason) &&
        tw_balancer_choose(&router->balancer, &d, &rank, &reason)) {
        /* Most rules take no notice of a rank being down, and it may still be listening. */
        if (router->balancer.ranks[rank].up)
            tw_outlet_send(&router->outlets, router->targets[rank], frame);
        else if (!tw_outlet_offer(&router->outlets, router->targets[rank], frame))
            tw_error_set(&reason, TW_ERR_SYSTEM, 0, "data-parallel rank %zu is down", rank);
    }
    if (reason.status != TW_OK)
        refuse(router, request, reason.message);
}

static bool dispatch_batch(tw_passage *p)
{
    tw_requests requests;
    tw_envelope request;
    if (!tw_requests_open(&requests, &p->envelope, &p->error))
        return false;
    /* All or nothing: dropping the frame takes back the pooled buffers of every item. */
    for (tw_requests check = requests; check.left > 0;) {
        if (!tw_requests_next(&check, &p->router->protocol, &request))
            return false;
    }
    while (requests.left > 0) {
        if (!tw_requests_next(&requests, &p->router->protocol, &request))
            return false;
        if (tw_envelope_write(&request, tw_passage_redraft(p))) {
            dispatch(p->router, &request, tw_passage_draft(p));
        } else {
            refuse(p->router, &request, p->error.message);
            tw_error_clear(&p->error);
        }
    }
    return true;
}

/* Control */

static void send_to_marked(tw_passage *p)
{
    tw_router *router = p->router;
    for (size_t i = 0; i < router->balancer.count; i++) {
        const tw_rank *rank = &router->balancer.ranks[i];
        if (router->marks[i] && rank->up && !rank->draining)
            tw_outlet_send(&router->outlets, router->targets[i], p->frame);
        else if (router->marks[i])
            tw_outlet_offer(&router->outlets, router->targets[i], p->frame);
    }
}

static void send_control(tw_passage *p)
{
    tw_balancer_control_ranks(&p->router->balancer, p->router->marks);
    send_to_marked(p);
}

static void send_to_every_rank(tw_passage *p)
{
    for (size_t i = 0; i < p->router->balancer.count; i++)
        p->router->marks[i] = p->router->balancer.ranks[i].up;
    send_to_marked(p);
}

/* What waits for a rank that has gone down would wait for ever. */
static void refuse_held(tw_router *router)
{
    tw_outlets_retry(&router->outlets);
    for (size_t i = 0; i < router->balancer.count; i++) {
        while (!router->balancer.ranks[i].up && router->targets[i]->first_held) {
            tw_held_frame *held = tw_outlet_take_held(&router->outlets, router->targets[i]);
            tw_passage p;
            if (tw_passage_open(&p, router, (tw_span){held->data, held->size}) &&
                p.envelope.meaning->role == TW_ROLE_REQUEST && tw_passage_read(&p))
                refuse(router, &p.envelope, "its data-parallel rank went down");
            else
                tw_outlets_drop(&router->outlets, p.frame, "its data-parallel rank went down");
            tw_passage_close(&p);
            free(held);
        }
    }
}

static bool update_status(tw_passage *p)
{
    tw_router *router = p->router;
    if (!tw_envelope_flags(&p->envelope, TW_LABEL_STATUS, router->marks, router->balancer.count))
        return TW_FAIL(&p->error, TW_ERR_MALFORMED, 0, "%s.status must be a list of %zu flags",
                       p->envelope.meaning->name, router->balancer.count);
    tw_balancer_report_status(&router->balancer, router->marks);
    refuse_held(router);
    return true;
}

static bool read_int(tw_passage *p, tw_label label, int64_t *value)
{
    return tw_envelope_int(&p->envelope, label, value) || not_an_integer(label, &p->error);
}

static bool start_scaling(tw_passage *p)
{
    int64_t size;
    send_control(p);
    if (!read_int(p, TW_LABEL_NEW_SIZE, &size))
        return false;
    tw_balancer_drain(&p->router->balancer, size);
    return true;
}

static bool finish_scaling(tw_passage *p)
{
    int64_t first, count;
    tw_span direction = tw_envelope_text(&p->envelope, TW_LABEL_DIRECTION);
    bool joined = !tw_span_is(direction, "shrink");
    if (!read_int(p, TW_LABEL_SLOT_OFFSET, &first) || !read_int(p, TW_LABEL_SLOT_COUNT, &count) ||
        !tw_balancer_scale(&p->router->balancer, first, count, joined, &p->error))
        return false;
    refuse_held(p->router);
    return true;
}

bool tw_route_dp(tw_passage *p)
{
    tw_router *router = p->router;
    tw_role role = p->envelope.meaning->role;
    /* Requests that share a value may be going to different ranks. */
    bool one_receiver_each = role == TW_ROLE_REQUEST || (role == TW_ROLE_REQUEST_BATCH &&
                                                         !(p->envelope.flags & TW_FLAG_SHARED));
    if (!(one_receiver_each || tw_passage_inline(p)) || !tw_passage_read(p))
        return false;

    switch (role) {
    case TW_ROLE_REQUEST:
        refresh_loads(router);
        dispatch(router, &p->envelope, p->frame);
        return true;
    case TW_ROLE_REQUEST_BATCH:
        refresh_loads(router);
        return dispatch_batch(p);
    case TW_ROLE_RANK_STATUS:
        return update_status(p);
    case TW_ROLE_SCALE_REQUEST:
        return start_scaling(p);
    case TW_ROLE_SCALE_UPDATE:
        return finish_scaling(p);
    case TW_ROLE_DRAIN_CLEAR:
        tw_balancer_stop_draining(&router->balancer);
        return true;
    default:
        if (role == TW_ROLE_FOR_EVERY_RANK ||
            (role == TW_ROLE_ABORT && router->protocol.release >= TW_RELEASE_1_0))
            send_to_every_rank(p);
        else
            send_control(p);
        return true;
    }
}
