#include "sglang/stage/stage.h"

bool tw_sglang_stage_init(tw_sglang_stage *stage, const tw_stage_options *options,
                          tw_socket *const inputs[TW_MAX_AWAITED], tw_stage callbacks,
                          tw_fail_request_fn *fail_request, tw_error *error)
{
    stage->row_by_row = options->row_by_row;
    stage->fail_request = fail_request;
    tw_router_init(&stage->router, options->host, callbacks, inputs);
    if (!tw_protocol_init(&stage->protocol, options->release, options->messages,
                          options->message_count, error))
        return false;
    if (!options->way_back)
        return true;
    stage->way_back = tw_peers_add(&stage->router.peers, options->way_back, "the tokenizer");
    return stage->way_back || TW_NO_MEMORY(error);
}

void tw_sglang_stage_reset(tw_sglang_stage *stage)
{
    tw_router_reset(&stage->router);
    tw_protocol_reset(&stage->protocol);
}
