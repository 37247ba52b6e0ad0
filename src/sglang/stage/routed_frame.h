/* One frame on its way through a router, and the steps that the flows have in common. */
#ifndef TW_SGLANG_STAGE_ROUTED_FRAME_H
#define TW_SGLANG_STAGE_ROUTED_FRAME_H

#include "sglang/protocol/envelope.h"
#include "sglang/routers/routing.h"

typedef struct tw_routed_frame {
    tw_routing *routing;
    tw_peers *peers;
    tw_span frame;
    tw_envelope envelope;
    tw_index index;
    tw_arena arena;
    tw_writer inlined; /* the frame, if it had to lose its pooled buffers */
    tw_writer draft;   /* the last message that was made from it */
    size_t scattered;  /* the bytes of all such messages */
    tw_error error;
} tw_routed_frame;

/* A step that is false has set the error, and the frame is then dropped. So no step fails once a
 * part of the frame has been sent: the rest fails request by request. */

typedef bool tw_flow_fn(tw_routed_frame *f);

/* Reads a native frame's header and gives it to `flow`, or else drops it. */
void tw_routed_run(tw_routing *routing, tw_span frame, tw_flow_fn *flow);

/* Finds the fields of the envelope. */
bool tw_routed_read(tw_routed_frame *f);

/* Puts the pooled buffers into the frame, for when their bytes are to be read or cut. Call it
 * first. */
bool tw_routed_inline(tw_routed_frame *f);

/* Empties the draft, clears the error, and returns the draft's writer. */
tw_writer *tw_routed_redraft(tw_routed_frame *f);

static inline tw_span tw_routed_draft(const tw_routed_frame *f)
{
    return (tw_span){f->draft.start, tw_writer_size(&f->draft)};
}

/* Sends the frame or a message made from it, or else drops that. */
void tw_routed_send(tw_routed_frame *f, tw_peer *peer, tw_span message);

/* Ends the frame's message, or a request of its batch, that has nowhere to go. */
void tw_routed_refuse(tw_routed_frame *f, const tw_envelope *message, const char *reason);

/* Gives each request of a batch to `step`, as a frame of its own. A bad one fails alone. */
typedef void tw_request_step(tw_routed_frame *f, const tw_envelope *request, tw_span frame);
bool tw_routed_unbatch(tw_routed_frame *f, tw_request_step *step);

/* Indexes a batch of outputs, in place of tw_routed_read. */
bool tw_routed_open_rows(tw_routed_frame *f, tw_split *split);

/* Where a row goes. NULL, with the reason, if nowhere. */
typedef tw_peer *tw_row_rule(tw_routed_frame *f, const tw_split *split, size_t row,
                             tw_error *reason);

static inline tw_span tw_row_text(const tw_routed_frame *f, const tw_split *split, tw_label label,
                                  size_t row)
{
    return tw_split_text(split, f->envelope.info->field[label], row);
}

/* Ends the request of a row that cannot go on. */
void tw_routed_refuse_row(tw_routed_frame *f, const tw_split *split, size_t row,
                          const char *reason);

/* Sends each peer its rows, in their order: in one message if they fit, unless `row_by_row`. */
bool tw_routed_scatter(tw_routed_frame *f, tw_split *split, tw_row_rule *rule, bool row_by_row);

/* The flows, each in a file of its name. */
tw_flow_fn tw_route_dp, tw_route_requests, tw_route_outputs, tw_route_detokenizers, tw_route_tokens;

#endif
