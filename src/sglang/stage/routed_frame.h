/* One frame on its way through a stage, and the steps that the routers and the detokenizer share.
 *
 * A step that returns false has set the frame's error. The frame is then dropped, and all of its
 * requests fail. For that reason no step returns false once a part of the frame has been sent: from
 * then on, what cannot be sent fails request by request. */
#ifndef TW_SGLANG_STAGE_ROUTED_FRAME_H
#define TW_SGLANG_STAGE_ROUTED_FRAME_H

#include "sglang/protocol/envelope.h"
#include "sglang/stage/stage.h"

typedef struct tw_routed_frame {
    tw_sglang_stage *stage;
    tw_peers *peers; /* the stage's */
    tw_span frame;
    tw_envelope envelope;
    tw_index index;
    tw_arena arena;    /* for whatever lasts as long as the frame */
    tw_writer inlined; /* holds the frame, if its pooled buffers had to be copied into it */
    tw_writer draft;   /* holds the last message that was made from the frame */
    size_t scattered;  /* the bytes of all the parts that a batch has been cut into */
    tw_error error;
} tw_routed_frame;

/* Decides what becomes of a frame whose header and name have been read. */
typedef bool tw_flow_fn(tw_routed_frame *f);

/* Reads a native frame's header and gives the frame to `flow`. Drops it if either fails. */
void tw_routed_run(tw_sglang_stage *stage, tw_span frame, tw_flow_fn *flow);

/* Checks that the frame is whole, and finds the fields of its envelope. */
bool tw_routed_read(tw_routed_frame *f);

/* Copies the buffers that came by shared memory into the frame, so that their bytes can be read or
 * cut. Call it before the other steps. */
bool tw_routed_inline(tw_routed_frame *f);

/* Empties the draft, clears the error, and returns the draft's writer. */
tw_writer *tw_routed_redraft(tw_routed_frame *f);

static inline tw_span tw_routed_draft(const tw_routed_frame *f)
{
    return tw_written(&f->draft);
}

/* Sends the frame, or a message made from it. If that fails, the message is dropped. */
void tw_routed_send(tw_routed_frame *f, tw_peer *peer, tw_span message);

/* Sends a frame that has been read to the tokenizer worker that it names. If there is no such
 * worker, a failure notice is given to `forward_notice`, and any other message fails. */
void tw_routed_send_to_worker(tw_routed_frame *f,
                              void (*forward_notice)(tw_sglang_stage *stage, tw_span notice));

/* Fails the frame's message, or one request of its batch, because it has nowhere to go. */
void tw_routed_refuse(tw_routed_frame *f, const tw_envelope *message, const char *reason);

/* Batches of requests */

typedef void tw_request_step(tw_routed_frame *f, const tw_envelope *request, tw_span frame);

/* Gives each request of a batch to `step`, as a frame of its own. A bad request fails alone. */
bool tw_routed_unbatch(tw_routed_frame *f, tw_request_step *step);

/* Batches of outputs, which have a row for each request */

/* Finds the rows. Call it in place of tw_routed_read. */
bool tw_routed_open_rows(tw_routed_frame *f, tw_split *split);

/* A row's text in one column. Its data is NULL if the row has something else there. */
static inline tw_span tw_row_text(const tw_routed_frame *f, const tw_split *split, tw_label label,
                                  size_t row)
{
    return tw_split_text(split, f->envelope.info->field[label], row);
}

/* Returns the peer that gets a row. A rule that returns NULL and sets `reason` fails the row's
 * request. One that returns NULL and sets no reason leaves out a row that nobody waits for. */
typedef tw_peer *tw_row_rule(tw_routed_frame *f, const tw_split *split, size_t row,
                             tw_error *reason);

/* Fails the request of a row that cannot go on. */
void tw_routed_refuse_row(tw_routed_frame *f, const tw_split *split, size_t row,
                          const char *reason);

/* Sends each peer its rows, in their order. They go in one message if they fit the frame limit,
 * unless `row_by_row` asks for a message for each. */
bool tw_routed_scatter(tw_routed_frame *f, tw_split *split, tw_row_rule *rule, bool row_by_row);

#endif
