#include "sglang/detokenizer/detokenizer.h"

static const tw_message_info *info_of(const tw_protocol *protocol, const char *name)
{
    const tw_named *entry = tw_names_find(&protocol->by_name, tw_span_of(name));
    return entry ? entry->pointer : NULL;
}

bool tw_detokenizer_init(tw_detokenizer *d, const tw_detokenizing *options,
                         const tw_protocol *protocol, tw_arena *arena, tw_error *error)
{
    const tw_message_info *tokens = info_of(protocol, "BatchTokenIDOutput");
    const tw_message_info *text = info_of(protocol, "BatchStrOutput");
    if (!tokens || !text)
        return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0,
                       "detokenizing needs the messages BatchTokenIDOutput and BatchStrOutput");
    d->release = info_of(protocol, "DetokenizeReleaseReq");
    return tw_token_layout_init(&d->tokens, tokens, options->vocabulary->count, error) &&
           tw_text_layout_init(&d->text, text, &d->tokens, arena, error) &&
           tw_states_init(&d->states, options->max_states, error);
}

static bool is_among(int64_t id, tw_id_run ids)
{
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.at[i] == id)
            return true;
    }
    return false;
}

tw_text tw_detokenize_row(const tw_detokenizing *options, tw_request_state *state,
                          const tw_token_row *row, tw_error *error)
{
    tw_id_run ids = row->ids;
    if (!row->is_finished)
        return tw_text_stream_step(&state->stream, ids.at, ids.count, error);
    if (row->ends_in_stop_token && !state->keeps_stop && ids.count > 0 &&
        !is_among(ids.at[ids.count - 1], options->kept_stop_tokens))
        ids.count--;
    const bool is_ignored = row->stop.size == 0 && options->ignores_empty_stop;
    const tw_stop stop = {is_ignored ? (tw_text){0} : tw_text_of(row->stop), state->keeps_stop};
    return tw_text_stream_finish(&state->stream, ids.at, ids.count, stop, error);
}
