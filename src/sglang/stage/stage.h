/* What SGLang's routers and its detokenizer have in common.
 *
 * Each is a stage of the loop in router/router.h: it is given frames, and sends frames to its
 * peers. Each knows SGLang's messages, and has a way back to the tokenizer manager on which it
 * reports the requests that it loses. */
#ifndef TW_SGLANG_STAGE_STAGE_H
#define TW_SGLANG_STAGE_STAGE_H

#include "router/router.h"
#include "sglang/protocol/lost_requests.h"
#include "sglang/protocol/protocol.h"

/* The array of messages and the release's name are read only at the start. A stage borrows the
 * host, the socket and the message types for its whole life. */
typedef struct tw_stage_options {
    tw_host *host;
    const tw_type *const *messages; /* the records that a frame may hold */
    size_t message_count;
    const char *release; /* whose rules to follow, or NULL to tell that from the messages */
    tw_socket *way_back; /* to the tokenizer manager's input; it may be NULL */
    bool row_by_row;     /* a tokenizer worker gets a message for each of its rows */
} tw_stage_options;

typedef struct tw_sglang_stage tw_sglang_stage;

/* Ends a request that the stage has lost, by calling tw_send_notice. */
typedef void tw_fail_request_fn(tw_sglang_stage *stage, const tw_lost_request *request,
                                tw_cause cause, const char *reason);

/* A router or a detokenizer makes this the first member of its own state. */
struct tw_sglang_stage {
    tw_router router;
    tw_protocol protocol;
    tw_peer *way_back; /* it may be NULL */
    bool row_by_row;
    tw_fail_request_fn *fail_request;
};

/* Sets up a zeroed stage, which must not be moved afterwards. `callbacks.state` is the stage
 * itself. It fails if the messages lack a field that is needed. Reset the stage either way. */
bool tw_sglang_stage_init(tw_sglang_stage *stage, const tw_stage_options *options,
                          tw_socket *const inputs[TW_MAX_AWAITED], tw_stage callbacks,
                          tw_fail_request_fn *fail_request, tw_error *error);

void tw_sglang_stage_reset(tw_sglang_stage *stage);

#endif
