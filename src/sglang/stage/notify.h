/* Failure notices: the aborts by which a message that is lost still ends the requests that it
 * names. They go towards the tokenizer side, never to a scheduler. docs/routers.md gives their
 * fields. */
#ifndef TW_SGLANG_STAGE_NOTIFY_H
#define TW_SGLANG_STAGE_NOTIFY_H

#include "sglang/protocol/notice.h"
#include "sglang/routers/routing.h"

/* Logs and counts a request, a row or a reply that has nowhere to go, and sends its notice. */
void tw_notify_unrouted(tw_routing *routing, const tw_lost_request *request, const char *reason);

/* The same for each request that these bytes name. */
void tw_notify_all_unrouted(tw_routing *routing, tw_span message, const char *reason);

/* Sends a notice for each request of a frame that was dropped. `routing` is a tw_routing. */
tw_dropped_fn tw_notify_loss;

/* Sends on a notice that names no worker. */
void tw_forward_notice(tw_routing *routing, tw_span notice);

#endif
