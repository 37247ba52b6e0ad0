#include "router/router.h"

#include <stdlib.h>

#include "router/routed_frame.h"

enum {
    NS_PER_MS = 1000 * 1000,
    BURST = 64,    /* frames from one input before the next has its turn */
    RETRY_MS = 10, /* between offers to a peer that is not connected */
    QUIET_MS = 50, /* without input, after which none is thought to be on its way */
    LATE_PEER_MS = 1000,
};

static bool add_targets(tw_router *router, const tw_router_options *options)
{
    size_t count = options->target_count;
    router->targets = (tw_outlet **)tw_arena_alloc(&router->arena, count, sizeof *router->targets);
    router->marks = tw_arena_alloc(&router->arena, count, sizeof *router->marks);
    tw_rank *ranks = tw_arena_alloc(&router->arena, count, sizeof *ranks);
    if (!router->targets || !router->marks || !ranks)
        return false;
    tw_balancer_init(&router->balancer, router->protocol.release, options->balancing, ranks, count);

    for (size_t i = 0; i < count; i++) {
        router->targets[i] = tw_outlets_add(&router->outlets, options->targets[i]);
        if (!router->targets[i])
            return false;
    }
    if (options->abort_socket)
        router->abort_outlet =
            tw_outlets_add(&router->outlets, (tw_target){.socket = options->abort_socket});
    return !options->abort_socket || router->abort_outlet;
}

static bool check_targets(const tw_router_options *options, tw_error *error)
{
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++) {
        if (options->inputs[flow] && flow != TW_FLOW_OUTPUTS && options->target_count == 0)
            return TW_FAIL(error, TW_ERR_MALFORMED, 0, "this router needs a target to send to");
    }
    return true;
}

tw_router *tw_router_create(const tw_router_options *options, tw_error *error)
{
    tw_router *router = calloc(1, sizeof *router);
    if (router) {
        router->options = *options;
        router->outlets =
            (tw_outlets){.io = options->io, .host = options->host, .limits = options->limits};
        tw_crc32_init(&router->crc32);
        if (check_targets(options, error) &&
            tw_protocol_init(&router->protocol, options->messages, options->message_count, error) &&
            add_targets(router, options))
            return router;
    }
    tw_error_set(error, TW_ERR_MEMORY, 0, "no memory for a router"); /* if for no other reason */
    tw_router_destroy(router);
    return NULL;
}

void tw_router_destroy(tw_router *router)
{
    if (!router)
        return;
    tw_outlets_reset(&router->outlets);
    tw_early_aborts_reset(&router->early_aborts);
    tw_protocol_reset(&router->protocol);
    tw_arena_reset(&router->arena);
    free(router);
}

const tw_router_counters *tw_router_count(const tw_router *router)
{
    return &router->outlets.counters;
}

void tw_router_route(tw_router *router, tw_flow flow, tw_span frame)
{
    static bool (*const flows[TW_FLOW_COUNT])(tw_passage *) = {
        [TW_FLOW_DP] = tw_route_dp,
        [TW_FLOW_REQUESTS] = tw_route_requests,
        [TW_FLOW_OUTPUTS] = tw_route_outputs,
        [TW_FLOW_DETOKENIZERS] = tw_route_detokenizers,
    };
    tw_passage p;
    if (!tw_passage_open(&p, router, frame) || !flows[flow](&p))
        tw_outlets_drop(&router->outlets, p.frame, p.error.message);
    tw_passage_close(&p);
}

/* Routes some of what has arrived. False if that was all of it. */
static bool route_arrivals(tw_router *router)
{
    const tw_router_options *options = &router->options;
    tw_router_counters *counters = &router->outlets.counters;
    tw_outlets_retry(&router->outlets);

    bool more = false;
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++) {
        void *input = options->inputs[flow];
        size_t count = 0;
        for (tw_span frame;
             input && count < BURST && options->io->receive(options->host, input, &frame);
             count++) {
            uint64_t start = tw_router_now(router);
            counters->received++;
            counters->received_bytes += frame.size;
            tw_router_route(router, flow, frame);
            counters->busy_ns += tw_router_now(router) - start;
        }
        more |= count == BURST;
    }
    return more;
}

static uint64_t time_after(const tw_router *router, int milliseconds)
{
    return tw_router_now(router) + (uint64_t)milliseconds * NS_PER_MS;
}

static bool wait_for_input(tw_router *router, uint64_t nanoseconds)
{
    void *inputs[TW_FLOW_COUNT];
    size_t count = 0;
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++) {
        if (router->options.inputs[flow])
            inputs[count++] = router->options.inputs[flow];
    }
    int milliseconds = (int)((nanoseconds + NS_PER_MS - 1) / NS_PER_MS);
    if (router->outlets.held > 0 && milliseconds > RETRY_MS)
        milliseconds = RETRY_MS;
    return router->options.io->wait(router->options.host, inputs, count, milliseconds);
}

bool tw_router_run(tw_router *router, int milliseconds)
{
    for (uint64_t deadline = time_after(router, milliseconds);;) {
        bool more = route_arrivals(router);
        uint64_t now = tw_router_now(router);
        if (now >= deadline)
            return true;
        if (!more && !wait_for_input(router, deadline - now))
            return false;
    }
}

void tw_router_flush(tw_router *router, int milliseconds)
{
    const tw_router_counters *counters = &router->outlets.counters;
    uint64_t deadline = time_after(router, milliseconds);
    for (bool quiet = false; !quiet && tw_router_now(router) < deadline;) {
        uint64_t received = counters->received;
        quiet = tw_router_run(router, QUIET_MS) && counters->received == received;
    }
    deadline = time_after(router, LATE_PEER_MS);
    while (router->outlets.held > 0 && tw_router_now(router) < deadline)
        tw_router_run(router, RETRY_MS);
    tw_outlets_give_up(&router->outlets);
}
