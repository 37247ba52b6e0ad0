/* One frame on its way through a router, and the steps that the flows have in common. */
#ifndef TW_SGLANG_ROUTED_FRAME_H
#define TW_SGLANG_ROUTED_FRAME_H

#include "sglang/envelope.h"
#include "sglang/routing.h"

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

/* Reads a native frame's header. Close it either way. */
bool tw_routed_open(tw_routed_frame *f, tw_routing *routing, tw_span frame);

void tw_routed_close(tw_routed_frame *f);

/* Finds the fields of the envelope. */
bool tw_routed_read(tw_routed_frame *f);

/* Puts the pooled buffers into the frame, for when it has several receivers. Call it first. */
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
    return tw_split_text(split, f->envelope.meaning->field[label], row);
}

/* Sends each peer its rows, in their order: in one message if they fit, unless `row_by_row`. */
bool tw_routed_scatter(tw_routed_frame *f, tw_split *split, tw_row_rule *rule, bool row_by_row);

/* The flows, each in a file of its name. */
bool tw_route_dp(tw_routed_frame *f);
bool tw_route_requests(tw_routed_frame *f);
bool tw_route_outputs(tw_routed_frame *f);
bool tw_route_detokenizers(tw_routed_frame *f);

#endif
