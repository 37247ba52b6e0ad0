#include "sglang/routers/routers.h"

#include <stdio.h>
#include <stdlib.h>

#include "sglang/stage/notify.h"
#include "sglang/stage/routed_frame.h"

_Static_assert(TW_FLOW_COUNT - TW_MAX_AWAITED == 0, "each flow is an input");

static void route(void *state, size_t flow, tw_span frame)
{
    static tw_flow_fn *const flows[TW_FLOW_COUNT] = {
        [TW_FLOW_DP] = tw_route_dp,
        [TW_FLOW_REQUESTS] = tw_route_requests,
        [TW_FLOW_OUTPUTS] = tw_route_outputs,
        [TW_FLOW_DETOKENIZERS] = tw_route_detokenizers,
    };
    tw_routing *routing = state;
    tw_routed_run(routing, frame, routing->options.detokenizing ? tw_route_tokens : flows[flow]);
}

static bool add_targets(tw_routing *routing, const tw_routing_options *options)
{
    const size_t count = options->target_count;
    routing->targets = (tw_peer **)tw_arena_alloc(&routing->arena, count, sizeof *routing->targets);
    routing->marks = tw_arena_alloc(&routing->arena, count, sizeof *routing->marks);
    tw_rank *ranks = tw_arena_alloc(&routing->arena, count, sizeof *ranks);
    if (!routing->targets || !routing->marks || !ranks)
        return false;
    tw_balancer_init(&routing->balancer, routing->protocol.release, options->balancing, ranks,
                     count);

    tw_peers *peers = &routing->router.peers;
    const char *title = options->detokenizing                   ? "the tokenizer"
                        : options->inputs[TW_FLOW_DETOKENIZERS] ? "detokenizer %zu"
                        : options->inputs[TW_FLOW_REQUESTS]     ? "the scheduler"
                                                                : "data-parallel rank %zu";
    for (size_t i = 0; i < count; i++) {
        char name[48];
        (void)snprintf(name, sizeof name, title, i);
        routing->targets[i] = tw_peers_add(peers, options->targets[i], name);
        if (!routing->targets[i])
            return false;
    }
    if (tw_has_one_tokenizer(routing)) /* so that a notice keeps its place among the rows */
        routing->way_back = routing->targets[0];
    else if (options->way_back)
        routing->way_back = tw_peers_add(peers, options->way_back, "the tokenizer");
    return !options->way_back || routing->way_back;
}

static bool check_targets(const tw_routing_options *options, tw_error *error)
{
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT && !options->detokenizing; flow++) {
        if (options->inputs[flow] && flow != TW_FLOW_OUTPUTS && options->target_count == 0)
            return TW_FAIL(error, TW_ERR_MALFORMED, 0, "this router needs a target to send to");
    }
    return true;
}

tw_routing *tw_routing_create(const tw_routing_options *options, tw_error *error)
{
    tw_routing *routing = calloc(1, sizeof *routing);
    if (routing) {
        routing->options = *options;
        tw_router_init(&routing->router, options->host, (tw_stage){route, tw_notify_loss, routing},
                       options->inputs);
        tw_crc32_init(&routing->crc32);
        if (check_targets(options, error) &&
            tw_protocol_init(&routing->protocol, options->messages, options->message_count,
                             error) &&
            (!options->detokenizing ||
             tw_detokenizer_init(&routing->detokenizer, options->detokenizing, &routing->protocol,
                                 &routing->arena, error)) &&
            add_targets(routing, options))
            return routing;
    }
    (void)TW_NO_MEMORY(error); /* if for no other reason */
    tw_routing_destroy(routing);
    return NULL;
}

void tw_routing_destroy(tw_routing *routing)
{
    if (!routing)
        return;
    tw_router_reset(&routing->router);
    tw_early_aborts_reset(&routing->early_aborts);
    tw_states_reset(&routing->detokenizer.states);
    tw_protocol_reset(&routing->protocol);
    tw_arena_reset(&routing->arena);
    free(routing);
}
