#include "sglang/routers/routers.h"

#include <stdio.h>
#include <stdlib.h>

#include "sglang/stage/notify.h"

_Static_assert(TW_FLOW_COUNT - TW_MAX_AWAITED == 0, "each flow is an input");

static void route(void *stage, size_t flow, tw_span frame)
{
    static tw_flow_fn *const flows[TW_FLOW_COUNT] = {
        [TW_FLOW_DP] = tw_route_to_ranks,
        [TW_FLOW_REQUESTS] = tw_route_to_scheduler,
        [TW_FLOW_OUTPUTS] = tw_route_to_workers,
        [TW_FLOW_DETOKENIZERS] = tw_route_to_detokenizers,
    };
    tw_routed_run(stage, frame, flows[flow]);
}

static void fail_request(tw_sglang_stage *stage, const tw_lost_request *request, tw_cause cause,
                         const char *reason)
{
    const tw_routing *routing = (tw_routing *)stage;
    tw_peer *via = routing->options.relays_notices && request->rid.size > 0
                       ? tw_detokenizer_of(routing, request->rid, request->route)
                       : NULL;
    tw_send_notice(stage, via, request, cause, reason);
}

static bool add_targets(tw_routing *routing, tw_error *error)
{
    const tw_routing_options *options = &routing->options;
    const size_t count = options->target_count;
    routing->targets = (tw_peer **)tw_arena_alloc(&routing->arena, count, sizeof *routing->targets);
    routing->marks = tw_arena_alloc(&routing->arena, count, sizeof *routing->marks);
    tw_rank *ranks = tw_arena_alloc(&routing->arena, count, sizeof *ranks);
    if (!routing->targets || !routing->marks || !ranks)
        return TW_NO_MEMORY(error);
    tw_balancer_init(&routing->balancer, routing->stage.protocol.profile, options->balancing, ranks,
                     count);

    const char *title = options->inputs[TW_FLOW_DETOKENIZERS] ? "detokenizer %zu"
                        : options->inputs[TW_FLOW_REQUESTS]   ? "the scheduler"
                                                              : "data-parallel rank %zu";
    for (size_t i = 0; i < count; i++) {
        char name[48];
        (void)snprintf(name, sizeof name, title, i);
        routing->targets[i] = tw_peers_add(&routing->stage.router.peers, options->targets[i], name);
        if (!routing->targets[i])
            return TW_NO_MEMORY(error);
    }
    return true;
}

static bool check_targets(const tw_routing_options *options, tw_error *error)
{
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++) {
        if (options->inputs[flow] && flow != TW_FLOW_OUTPUTS && options->target_count == 0)
            return TW_FAIL(error, TW_ERR_MALFORMED, 0, "this router needs a target to send to");
    }
    return true;
}

tw_routing *tw_routing_create(const tw_routing_options *options, tw_error *error)
{
    tw_routing *routing = calloc(1, sizeof *routing);
    if (!routing) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    routing->options = *options;
    tw_crc32_init(&routing->crc32);
    const tw_stage callbacks = {route, tw_notify_dropped, &routing->stage};
    if (tw_sglang_stage_init(&routing->stage, &options->stage, options->inputs, callbacks,
                             fail_request, error) &&
        check_targets(options, error) && add_targets(routing, error))
        return routing;
    tw_routing_destroy(routing);
    return NULL;
}

void tw_routing_destroy(tw_routing *routing)
{
    if (!routing)
        return;
    tw_sglang_stage_reset(&routing->stage);
    tw_early_aborts_reset(&routing->early_aborts);
    tw_arena_reset(&routing->arena);
    free(routing);
}
