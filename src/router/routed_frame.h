/* One frame on its way through a router, and the steps that the flows have in common. */
#ifndef TW_ROUTER_ROUTED_FRAME_H
#define TW_ROUTER_ROUTED_FRAME_H

#include "router/peer.h"
#include "sglang/crc32.h"
#include "sglang/early_aborts.h"
#include "sglang/envelope.h"

struct tw_router {
    tw_router_options options;
    tw_protocol protocol;
    tw_outlets outlets;
    tw_arena arena;
    tw_outlet **targets;

    /* TW_FLOW_DP */
    tw_balancer balancer;
    bool *marks; /* scratch: a flag for each rank */
    tw_outlet *abort_outlet;
    uint64_t loads_due;
    bool loads_refused; /* which is logged once */

    tw_early_aborts early_aborts; /* TW_FLOW_REQUESTS and TW_FLOW_OUTPUTS */
    tw_crc32_tables crc32;        /* TW_FLOW_DETOKENIZERS */
};

static inline uint64_t tw_router_now(const tw_router *router)
{
    return router->options.io->now(router->options.host);
}

typedef struct tw_passage {
    tw_router *router;
    tw_span frame;
    tw_envelope envelope;
    tw_shares shares;
    tw_arena arena;
    tw_writer inlined; /* the frame, if it had to lose its pooled buffers */
    tw_writer draft;   /* the last message that was made from it */
    size_t scattered;  /* the bytes of all such messages */
    tw_error error;
} tw_passage;

/* A step that is false has set the passage's error, and the frame is then dropped. */

/* Reads a frame's header, after making it native if it is not. Close the passage either way. */
bool tw_passage_open(tw_passage *p, tw_router *router, tw_span frame);

void tw_passage_close(tw_passage *p);

/* Finds the fields of the envelope. */
bool tw_passage_read(tw_passage *p);

/* Puts the pooled buffers into the frame, for when it has several receivers. Call it first. */
bool tw_passage_inline(tw_passage *p);

/* Empties the draft and returns it. */
tw_writer *tw_passage_redraft(tw_passage *p);

static inline tw_span tw_passage_draft(const tw_passage *p)
{
    return (tw_span){p->draft.start, tw_writer_size(&p->draft)};
}

/* Indexes a batch of outputs, in place of tw_passage_read. */
bool tw_passage_open_rows(tw_passage *p, tw_split *split);

/* Where a row goes. NULL, with the reason, if nowhere. */
typedef tw_outlet *tw_row_rule(tw_router *router, const tw_meaning *meaning, const tw_split *split,
                               size_t row, tw_error *reason);

/* Sends each outlet its rows, in their order, and in one message unless `row_by_row`. */
bool tw_passage_scatter(tw_passage *p, tw_split *split, tw_row_rule *rule, bool row_by_row);

/* Logs and counts something that has nowhere to go. */
void tw_note_unrouted(tw_router *router, const tw_meaning *meaning, tw_span rid,
                      const char *reason);

/* The flows, each in a file of its name. */
bool tw_route_dp(tw_passage *p);
bool tw_route_requests(tw_passage *p);
bool tw_route_outputs(tw_passage *p);
bool tw_route_detokenizers(tw_passage *p);

#endif
