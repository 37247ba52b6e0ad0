/* Finds the requests in a frame that cannot be delivered, so that each of them can be ended.
 *
 * This needs no schema and trusts nothing: the frame may be damaged, over any limit, or of another
 * layout. It relies only on how every message of SGLang's opens: with its name, then its request id
 * (`rid`) or a list of them, and then its route or a list of them. A route is the address of the
 * tokenizer worker that waits for the request. */
#ifndef TW_SGLANG_PROTOCOL_LOST_REQUESTS_H
#define TW_SGLANG_PROTOCOL_LOST_REQUESTS_H

#include "base/base.h"

/* The spans point into the frame, and are not checked to be UTF-8. */
typedef struct tw_lost_request {
    tw_span message; /* the name of the frame's message */
    tw_span rid;     /* empty for a message that has none */
    tw_span route;   /* its data is NULL if there is none, or it cannot be read */
} tw_lost_request;

typedef void tw_lost_request_visitor(void *context, const tw_lost_request *request);

/* Visits each request that a native, stock or pickle frame names, in linear time. Returns the
 * message's name, whose data is NULL if the frame is no message at all. */
tw_span tw_find_lost_requests(tw_span frame, tw_lost_request_visitor *visit, void *context);

/* Whether a frame of any of those kinds is an AbortReq whose `finished_reason` has `text` under
 * `key`. */
bool tw_is_abort_with(tw_span frame, const char *key, const char *text);

#endif
