/* The state of SGLang's routers. docs/routers.md gives their rules. */
#ifndef TW_SGLANG_ROUTERS_ROUTING_H
#define TW_SGLANG_ROUTERS_ROUTING_H

#include "router/router.h"
#include "sglang/detokenizer/detokenizer.h"
#include "sglang/protocol/protocol.h"
#include "sglang/routers/balancer.h"
#include "sglang/routers/crc32.h"
#include "sglang/routers/early_aborts.h"

/* The streams of messages that a router can serve, each of them an input. */
typedef enum tw_flow {
    TW_FLOW_DP,           /* from the tokenizer side to the ranks, which are the targets */
    TW_FLOW_REQUESTS,     /* from tokenizer workers to the one target */
    TW_FLOW_OUTPUTS,      /* back to the tokenizer worker that each row names */
    TW_FLOW_DETOKENIZERS, /* from schedulers to the detokenizers, which are the targets */
    TW_FLOW_COUNT,
} tw_flow;

/* The messages and the targets are read at the start. A router borrows all else that this points
 * at, and the types themselves. */
typedef struct tw_routing_options {
    tw_host *host;
    const tw_type *const *messages; /* the records that a frame may hold */
    size_t message_count;

    tw_socket *inputs[TW_FLOW_COUNT]; /* NULL for a flow that it does not listen to */
    tw_socket *const *targets;
    size_t target_count;
    tw_socket
        *way_back; /* to the tokenizer's input, for the notices that name no worker; or NULL */

    /* TW_FLOW_DP */
    tw_balancing balancing;
    const char *loads_path; /* NULL to go by what it has sent */

    /* TW_FLOW_REQUESTS: a count of requests and one of tokens for each rank, to add to. */
    int64_t *relayed;
    size_t relayed_ranks;

    /* TW_FLOW_OUTPUTS: a message for each row, not for each worker. */
    bool row_by_row;

    /* TW_FLOW_DETOKENIZERS: they pass failure notices on, so one can keep its place among the rows.
     */
    bool relays_notices;

    /* TW_FLOW_DETOKENIZERS: if set, the router is itself the detokenizer. Its one target is then
     * the tokenizer; with none, it sends on as TW_FLOW_OUTPUTS does. */
    tw_detokenizing *detokenizing;
} tw_routing_options;

typedef struct tw_routing {
    tw_router router;
    tw_routing_options options;
    tw_protocol protocol;
    tw_arena arena;
    tw_peer **targets, *way_back;

    /* TW_FLOW_DP */
    tw_balancer balancer;
    bool *marks; /* scratch: a flag for each rank */
    uint64_t loads_due;
    bool loads_refused; /* which is logged once */

    tw_early_aborts early_aborts; /* TW_FLOW_REQUESTS and TW_FLOW_OUTPUTS */
    tw_crc32_tables crc32;        /* TW_FLOW_DETOKENIZERS */
    tw_detokenizer detokenizer;
} tw_routing;

static inline bool tw_has_one_tokenizer(const tw_routing *routing)
{
    return routing->options.detokenizing && routing->options.target_count > 0;
}

/* A detokenizer keeps state for each request, so all the outputs of one go to the same. Newer
 * releases go by the id, since only some of them carry the route. NULL if there is no key. */
static inline tw_peer *tw_detokenizer_of(const tw_routing *routing, tw_span rid, tw_span route)
{
    const tw_span key = routing->protocol.release < TW_RELEASE_1_0 && route.data ? route : rid;
    const uint32_t count = (uint32_t)routing->options.target_count;
    return key.data ? routing->targets[tw_crc32(&routing->crc32, key) % count] : NULL;
}

#endif
