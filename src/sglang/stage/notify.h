/* Where a stage sends its failure notices. A notice is the abort that ends a request whose message
 * was lost: see sglang/protocol/notice.h. It goes towards the tokenizer manager, and never to a
 * scheduler. */
#ifndef TW_SGLANG_STAGE_NOTIFY_H
#define TW_SGLANG_STAGE_NOTIFY_H

#include "sglang/stage/stage.h"

/* Writes and counts the notice for one request, and sends it to the first of these that there is:
 * `via`, the request's tokenizer worker, the way back, or else every worker that the stage knows.
 * `via` is the peer that the request's rows pass through, so that no later row overtakes the
 * notice. It may be NULL. */
void tw_send_notice(tw_sglang_stage *stage, tw_peer *via, const tw_lost_request *request,
                    tw_cause cause, const char *reason);

/* Does the same for a request whose failure has been counted already. Returns false if the notice
 * could not be written. */
bool tw_send_uncounted_notice(tw_sglang_stage *stage, tw_peer *via, const tw_lost_request *request,
                              const char *reason);

/* Passes on a notice that names no worker, along the way back or else to every worker. */
void tw_forward_notice(tw_sglang_stage *stage, tw_span notice);

/* Sends a notice to every tokenizer worker. The one that has the request knows it by its id. */
void tw_broadcast_notice(tw_sglang_stage *stage, tw_span notice);

/* Logs, counts and fails a request, a row or a reply that has nowhere to go. */
void tw_notify_unrouted(tw_sglang_stage *stage, const tw_lost_request *request, const char *reason);

/* Does the same for each request that the bytes of a message name. */
void tw_notify_all_unrouted(tw_sglang_stage *stage, tw_span message, const char *reason);

/* Fails each request of a frame that was dropped. Its first argument is a tw_sglang_stage. */
tw_dropped_fn tw_notify_dropped;

#endif
