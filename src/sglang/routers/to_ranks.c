/* The flow of the data-parallel controller. Each request goes to one rank, which the balancer
 * chooses. A control message goes to many. */
#include "base/clock.h"
#include "sglang/routers/loads.h"
#include "sglang/routers/routing.h"

/* The loads are read no more often than this. Each reading replaces the balancer's own estimates,
 * which are what keeps a burst of requests from landing on one rank. */
#define LOADS_INTERVAL_NS (20 * TW_MS)

#define HEALTH_CHECK_PREFIX "HEALTH_CHECK"

static void refresh_loads(tw_routing *routing)
{
    if (!routing->options.loads_path || !tw_balancer_uses_loads(&routing->balancer))
        return;
    uint64_t now = routing->options.stage.host->now();
    if (now < routing->loads_due)
        return;
    tw_error error = {0};
    if (tw_loads_read(routing->options.loads_path, &routing->balancer, &error) || error.status)
        routing->loads_due = now + LOADS_INTERVAL_NS;
    if (error.status && !routing->loads_refused)
        tw_log_line(&routing->stage.router.peers.log, TW_SEVERITY_WARNING, "%s", error.message);
    routing->loads_refused = error.status != TW_OK;
}

/* Requests */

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

static void dispatch(tw_routed_frame *f, const tw_envelope *request, tw_span frame)
{
    tw_balancer *balancer = &tw_routing_of(f)->balancer;
    tw_error reason;
    tw_error_clear(&reason);
    tw_dispatch d;
    size_t rank;
    /* Most methods may choose a rank that is down. It gets the request if it is still connected,
     * but the request does not wait for it. */
    if (!describe(balancer, request, &d, &reason) ||
        !tw_balancer_choose(balancer, &d, &rank, &reason) ||
        !tw_peer_send(f->peers, tw_routing_of(f)->targets[rank], frame, balancer->ranks[rank].up,
                      &reason))
        tw_routed_refuse(f, request, reason.message);
}

/* Control */

static void send_to_marked(tw_routed_frame *f)
{
    tw_routing *routing = tw_routing_of(f);
    for (size_t i = 0; i < routing->balancer.count; i++) {
        const tw_rank *rank = &routing->balancer.ranks[i];
        if (routing->marks[i] && rank->up && !rank->draining)
            tw_routed_send(f, routing->targets[i], f->frame);
        else if (routing->marks[i])
            (void)tw_peer_send(f->peers, routing->targets[i], f->frame, false, &(tw_error){0});
    }
}

static void send_control(tw_routed_frame *f)
{
    tw_balancer_control_ranks(&tw_routing_of(f)->balancer, tw_routing_of(f)->marks);
    send_to_marked(f);
}

static void send_to_every_rank(tw_routed_frame *f)
{
    for (size_t i = 0; i < tw_routing_of(f)->balancer.count; i++)
        tw_routing_of(f)->marks[i] = tw_routing_of(f)->balancer.ranks[i].up;
    send_to_marked(f);
}

/* What waits for a rank that has gone down would wait for ever. */
static void refuse_held(tw_routing *routing)
{
    for (size_t i = 0; i < routing->balancer.count; i++) {
        if (!routing->balancer.ranks[i].up)
            tw_peer_give_up(&routing->stage.router.peers, routing->targets[i],
                            "its data-parallel rank went down");
    }
}

static bool update_status(tw_routed_frame *f)
{
    tw_routing *routing = tw_routing_of(f);
    if (!tw_envelope_flags(&f->envelope, TW_LABEL_STATUS, routing->marks, routing->balancer.count))
        return TW_FAIL(&f->error, TW_ERR_MALFORMED, 0, "%s.status must be a list of %zu flags",
                       f->envelope.info->name, routing->balancer.count);
    tw_balancer_report_status(&routing->balancer, routing->marks);
    refuse_held(routing);
    return true;
}

static bool read_int(tw_routed_frame *f, tw_label label, int64_t *value)
{
    return tw_envelope_int(&f->envelope, label, value) || not_an_integer(label, &f->error);
}

static bool start_scaling(tw_routed_frame *f)
{
    int64_t size;
    if (!read_int(f, TW_LABEL_NEW_SIZE, &size))
        return false;
    send_control(f);
    tw_balancer_drain(&tw_routing_of(f)->balancer, size);
    return true;
}

static bool finish_scaling(tw_routed_frame *f)
{
    int64_t first, count;
    tw_span direction = tw_envelope_text(&f->envelope, TW_LABEL_DIRECTION);
    bool joined = !tw_span_is(direction, "shrink");
    if (!read_int(f, TW_LABEL_SLOT_OFFSET, &first) || !read_int(f, TW_LABEL_SLOT_COUNT, &count) ||
        !tw_balancer_scale(&tw_routing_of(f)->balancer, first, count, joined, &f->error))
        return false;
    refuse_held(tw_routing_of(f));
    return true;
}

bool tw_route_to_ranks(tw_routed_frame *f)
{
    tw_routing *routing = tw_routing_of(f);
    tw_role role = f->envelope.info->role;
    if (!tw_routed_read(f))
        return false;

    switch (role) {
    case TW_ROLE_REQUEST:
        refresh_loads(routing);
        dispatch(f, &f->envelope, f->frame);
        return true;
    case TW_ROLE_REQUEST_BATCH:
        refresh_loads(routing);
        return tw_routed_unbatch(f, dispatch);
    case TW_ROLE_RANK_STATUS:
        return update_status(f);
    case TW_ROLE_SCALE_REQUEST:
        return start_scaling(f);
    case TW_ROLE_SCALE_UPDATE:
        return finish_scaling(f);
    case TW_ROLE_DRAIN_CLEAR:
        tw_balancer_stop_draining(&routing->balancer);
        return true;
    default:
        if (role == TW_ROLE_FOR_EVERY_RANK ||
            (role == TW_ROLE_ABORT && f->stage->protocol.profile.aborts_go_to_every_rank))
            send_to_every_rank(f);
        else
            send_control(f);
        return true;
    }
}
