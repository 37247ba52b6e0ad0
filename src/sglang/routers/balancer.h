/* Chooses the data-parallel rank that gets each request. A rank is one replica of the model. This
 * is a state machine, with no messages, sockets or clock of its own. */
#ifndef TW_SGLANG_ROUTERS_BALANCER_H
#define TW_SGLANG_ROUTERS_BALANCER_H

#include "base/error.h"
#include "sglang/protocol/profile.h"

typedef enum tw_balance_method {
    TW_ROUND_ROBIN,
    TW_FOLLOW_BOOTSTRAP_ROOM,
    TW_TOTAL_REQUESTS,
    TW_TOTAL_TOKENS,
} tw_balance_method;

/* Finds a method by SGLang's name for it, in upper or lower case. */
bool tw_balance_method_named(const char *name, tw_balance_method *method, tw_error *error);

typedef struct tw_balancing {
    tw_balance_method method;
    size_t launched;     /* the ranks that run from the start, and report loads; 0 for all */
    size_t control_step; /* every nth active rank gets control messages; 0 is the same as 1 */
    bool elastic;        /* the server has an elastic backend */
} tw_balancing;

typedef struct tw_load {
    double timestamp;
    uint64_t requests, tokens;
} tw_load;

typedef struct tw_rank {
    bool enabled;  /* launched or scaled up to, and not retired since */
    bool up;       /* according to the last report */
    bool active;   /* it was enabled and up when the active ranks were last listed */
    bool draining; /* about to retire: it gets control messages but no requests */
    tw_load load;  /* as last reported, plus what it has been sent since */
} tw_rank;

typedef struct tw_balancer {
    tw_profile profile;
    tw_balancing settings;
    tw_rank *ranks;
    size_t count;
    size_t turn, health_turn; /* where each of the two round robins stands */
} tw_balancer;

/* `ranks` is the caller's memory for `count` of them, which is at least 1. */
void tw_balancer_init(tw_balancer *b, tw_profile profile, tw_balancing settings, tw_rank *ranks,
                      size_t count);

/* What the choice depends on, of one request. */
typedef struct tw_dispatch {
    bool health_check;
    bool pinned, has_room; /* whether it has a routed_dp_rank, and a bootstrap_room */
    int64_t pinned_rank;
    size_t room;   /* it may have been reduced modulo the number of ranks */
    size_t tokens; /* of its input */
} tw_dispatch;

/* Chooses a rank, or says why none can take the request. */
bool tw_balancer_choose(tw_balancer *b, const tw_dispatch *request, size_t *rank, tw_error *error);

/* Marks the ranks that get a control message. They pass it on to the rest of their group. */
void tw_balancer_control_ranks(const tw_balancer *b, bool *chosen);

static inline bool tw_balancer_uses_loads(const tw_balancer *b)
{
    return b->settings.method == TW_TOTAL_REQUESTS || b->settings.method == TW_TOTAL_TOKENS;
}

/* Takes a rank's report of its load. Only a new report replaces the balancer's own estimate. */
void tw_balancer_report_load(tw_balancer *b, size_t rank, tw_load load);

/* `up` has a flag for each rank. */
void tw_balancer_report_status(tw_balancer *b, const bool *up);

/* A scale-down to `size` has been asked for: the active ranks from there on start to drain. */
void tw_balancer_drain(tw_balancer *b, int64_t size);

void tw_balancer_stop_draining(tw_balancer *b);

/* A scaling has ended: `count` ranks from `first` have joined or left. */
bool tw_balancer_scale(tw_balancer *b, int64_t first, int64_t count, bool joined, tw_error *error);

#endif
