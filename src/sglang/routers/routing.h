/* The state of SGLang's routers, which the files of this folder share. docs/routers.md gives the
 * rules that they follow. */
#ifndef TW_SGLANG_ROUTERS_ROUTING_H
#define TW_SGLANG_ROUTERS_ROUTING_H

#include "sglang/routers/balancer.h"
#include "sglang/routers/crc32.h"
#include "sglang/routers/early_aborts.h"
#include "sglang/stage/routed_frame.h"

/* A flow is one direction of traffic, with an input socket and rules of its own. A router can serve
 * several. Its targets are the peers that it is given at the start. */
typedef enum tw_flow {
    TW_FLOW_DP,           /* from the tokenizer's side to the data-parallel ranks, its targets */
    TW_FLOW_REQUESTS,     /* from the tokenizer workers to the scheduler, its one target */
    TW_FLOW_OUTPUTS,      /* back to the tokenizer worker that each row or reply names */
    TW_FLOW_DETOKENIZERS, /* from the schedulers to the detokenizers, its targets */
    TW_FLOW_COUNT,
} tw_flow;

/* The array of targets is read only at the start. A router borrows the sockets, the path and the
 * counts for its whole life. */
typedef struct tw_routing_options {
    tw_stage_options stage;
    tw_socket *inputs[TW_FLOW_COUNT]; /* NULL for a flow that it does not listen to */
    tw_socket *const *targets;
    size_t target_count;

    /* For TW_FLOW_DP. Without a file of loads, a rank's load is all that it has been sent. */
    tw_balancing balancing;
    const char *loads_path;

    /* For TW_FLOW_REQUESTS: two counts for each rank, of the requests and of the tokens that were
     * relayed to it. The router adds to them, and SGLang reads them. */
    int64_t *relayed;
    size_t relayed_ranks;

    /* For TW_FLOW_DETOKENIZERS: whether the detokenizers pass failure notices on. If they do, a
     * notice goes through its request's detokenizer, and keeps its place among the rows. */
    bool relays_notices;
} tw_routing_options;

typedef struct tw_routing {
    tw_sglang_stage stage;
    tw_routing_options options;
    tw_arena arena;
    tw_peer **targets;

    /* For TW_FLOW_DP. */
    tw_balancer balancer;
    bool *marks;        /* scratch space with a flag for each rank */
    uint64_t loads_due; /* when to read the file of loads again */
    bool loads_refused; /* the file was unusable the last time, and that has been logged */

    tw_early_aborts early_aborts; /* for TW_FLOW_REQUESTS and TW_FLOW_OUTPUTS */
    tw_crc32_tables crc32;        /* for TW_FLOW_DETOKENIZERS */
} tw_routing;

/* The router that a frame is passing through. */
static inline tw_routing *tw_routing_of(const tw_routed_frame *f)
{
    return (tw_routing *)f->stage;
}

/* A detokenizer keeps a state for each request, so all outputs of a request must go to the same
 * one. Returns NULL if there is neither an id nor a route to choose by. */
static inline tw_peer *tw_detokenizer_of(const tw_routing *routing, tw_span rid, tw_span route)
{
    const bool by_id = routing->stage.protocol.profile.detokenizer_is_chosen_by_request_id;
    const tw_span key = by_id || !route.data ? rid : route;
    const uint32_t count = (uint32_t)routing->options.target_count;
    return key.data ? routing->targets[tw_crc32(&routing->crc32, key) % count] : NULL;
}

/* The rules of each flow, in the order of tw_flow. Each has a file of its own. */
tw_flow_fn tw_route_to_ranks, tw_route_to_scheduler, tw_route_to_workers, tw_route_to_detokenizers;

#endif
