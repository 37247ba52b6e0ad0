/* SGLang's routers, over sockets that belong to a host. docs/routers.md gives their rules.
 *
 * A router never blocks on a send and never stops on input: what it cannot deliver it logs and
 * counts. It belongs to one thread at a time. */
#ifndef TW_ROUTER_ROUTER_H
#define TW_ROUTER_ROUTER_H

#include "schema/type.h"
#include "sglang/balancer.h"

/* The streams of messages that a router can serve. */
typedef enum tw_flow {
    TW_FLOW_DP,           /* from the tokenizer side to the ranks, which are the targets */
    TW_FLOW_REQUESTS,     /* from tokenizer workers to the one target */
    TW_FLOW_OUTPUTS,      /* back to the tokenizer worker that each row names */
    TW_FLOW_DETOKENIZERS, /* from schedulers to the detokenizers, which are the targets */
    TW_FLOW_COUNT,
} tw_flow;

typedef enum tw_delivery {
    TW_DELIVERED,
    TW_NO_PEER,       /* not now */
    TW_UNDELIVERABLE, /* and the error says why */
} tw_delivery;

typedef enum tw_severity {
    TW_SEVERITY_INFO,
    TW_SEVERITY_WARNING,
    TW_SEVERITY_ERROR,
} tw_severity;

/* What a router asks of its host. A socket is whatever the host says it is. Only `wait` blocks. */
typedef struct tw_router_io {
    /* Takes the next frame, if there is one. It stays valid until the next call. */
    bool (*receive)(void *host, void *socket, tw_span *frame);
    /* Sleeps until one of the sockets has a frame. False if a signal or an error cut it short. */
    bool (*wait)(void *host, void *const *sockets, size_t count, int milliseconds);
    tw_delivery (*send)(void *host, void *socket, tw_span frame, tw_error *error);
    /* Opens a socket to a tokenizer worker, which the host closes after the router has gone. */
    void *(*connect)(void *host, const char *endpoint, tw_error *error);
    /* Turns a stock frame or a pickle into a native frame, valid until the next call. */
    bool (*to_native)(void *host, tw_span frame, tw_span *native, tw_error *error);
    /* The reverse, for peers that do not read native frames. NULL if they do. */
    bool (*from_native)(void *host, tw_span native, tw_span *frame, tw_error *error);
    /* Nanoseconds on a clock that never goes back. */
    uint64_t (*now)(void *host);
    void (*log)(void *host, tw_severity severity, const char *message);
} tw_router_io;

typedef struct tw_target {
    void *socket;
    bool local; /* its peer is on this machine, and so can claim pooled buffers */
} tw_target;

static inline bool tw_is_local_endpoint(const char *endpoint)
{
    return strncmp(endpoint, "ipc://", strlen("ipc://")) == 0;
}

/* The messages and the targets are read at the start. A router borrows all else that this points
 * at, and the types themselves. */
typedef struct tw_router_options {
    const tw_router_io *io;
    void *host;
    const tw_type *const *messages; /* the records that a frame may hold */
    size_t message_count;
    tw_limits limits;

    void *inputs[TW_FLOW_COUNT]; /* NULL for a flow that it does not listen to */
    const tw_target *targets;
    size_t target_count;

    /* TW_FLOW_DP */
    tw_balancing balancing;
    const char *loads_path; /* NULL to go by what it has sent */
    void *abort_socket;     /* NULL to send each abort to its request's worker, if it names one */

    /* TW_FLOW_REQUESTS: a count of requests and one of tokens for each rank, to add to. */
    int64_t *relayed;
    size_t relayed_ranks;

    /* TW_FLOW_OUTPUTS: a message for each row, not for each worker. */
    bool row_by_row;
} tw_router_options;

typedef struct tw_router_counters {
    uint64_t received, received_bytes;
    uint64_t sent, sent_bytes;
    uint64_t dropped;  /* frames that could not be read, split or sent */
    uint64_t unrouted; /* requests, rows and replies with nowhere to go */
    uint64_t busy_ns;
} tw_router_counters;

typedef struct tw_router tw_router;

/* NULL if the messages are not ones that these rules can route. */
tw_router *tw_router_create(const tw_router_options *options, tw_error *error);

void tw_router_destroy(tw_router *router);

/* Routes one frame as if it had come from the input of `flow`, but for counting it as received.
 * Every flow except TW_FLOW_OUTPUTS needs a target. */
void tw_router_route(tw_router *router, tw_flow flow, tw_span frame);

/* Routes what arrives for this long, and sleeps in between. False if the wait was cut short. */
bool tw_router_run(tw_router *router, int milliseconds);

/* Routes until the inputs are quiet, but for no longer than this. Peers that are not connected
 * get a second more, and then what is held for them is dropped. */
void tw_router_flush(tw_router *router, int milliseconds);

const tw_router_counters *tw_router_count(const tw_router *router);

#endif
