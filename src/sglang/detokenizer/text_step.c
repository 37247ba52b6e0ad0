#include "sglang/detokenizer/text_step.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

bool tw_text_maker_init(tw_text_maker *maker, const tw_text_options *options,
                        const tw_protocol *protocol, tw_error *error)
{
    maker->options = *options;
    const tw_message_info *tokens = tw_message_named(protocol, "BatchTokenIDOutput");
    const tw_message_info *text = tw_message_named(protocol, "BatchStrOutput");
    if (!tokens || !text)
        return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0,
                       "detokenizing needs the messages BatchTokenIDOutput and BatchStrOutput");
    return tw_token_layout_init(&maker->tokens, tokens, options->vocabulary->count, error) &&
           tw_text_layout_init(&maker->text, text, &maker->tokens, &maker->arena, error) &&
           tw_states_init(&maker->states, options->max_states, error);
}

void tw_text_maker_reset(tw_text_maker *maker)
{
    tw_states_reset(&maker->states);
    tw_arena_reset(&maker->arena);
}

/* The work on one batch. */
typedef struct step {
    tw_routed_frame *f;
    tw_text_maker *maker;
    tw_token_batch batch;
    tw_writer texts, routes;      /* the two columns that are new, a cell at a time */
    tw_request_state *next_state; /* a guess at the state of the next row */
    uint8_t *beams;               /* the flags of each row, once one has beams */
    bool *ended_rows;             /* a flag for each row, once one has no state */
    bool is_split;                /* `split` is opened only when a row fails */
    tw_split split;
} step;

/* A row's state */

static TW_NOINLINE tw_request_state *start_request(step *s, tw_token_row *row)
{
    const tw_token_header *header = &row->header;
    tw_request_state *state = tw_states_add(&s->maker->states, row->rid, header->route);
    if (!state) {
        (void)TW_NO_MEMORY(&s->f->error);
        return NULL;
    }
    state->keeps_stop = header->keeps_stop;
    (void)tw_text_stream_init(&state->stream, s->maker->options.vocabulary, header->context.at,
                              header->context.count, header->skips_special, &s->f->error);
    if (!s->maker->tokens.header)
        row->ids = (tw_id_run){row->ids.at + header->context.count,
                               row->ids.count - header->context.count};
    return state;
}

/* Where SGLang sends headers, one starts its request afresh, in place of any state that the id has.
 * In older releases SGLang keeps such a state, and so do we. */
TW_INLINE tw_request_state *state_for(step *s, tw_token_row *row)
{
    const bool starts_afresh = row->is_first && s->maker->tokens.header;
    tw_request_state *state =
        starts_afresh ? NULL : tw_states_guess(&s->maker->states, s->next_state, row->rid);
    return state || !row->is_first ? state : start_request(s, row);
}

/* Fails the request of a row. The notice goes out ahead of this batch of text. */
static void fail_row(void *user, size_t row, const char *reason)
{
    step *s = user;
    s->is_split = s->is_split || tw_routed_open_rows(s->f, &s->split);
    if (s->is_split)
        tw_routed_refuse_row(s->f, &s->split, row, reason);
}

/* A row has come for a request that has no state. Unless the request is known to have ended, its
 * client is still waiting for text that can no longer be made. */
static TW_COLD void settle_stateless_row(step *s, size_t index, const tw_token_row *row)
{
    const tw_request_states *states = &s->maker->states;
    if (!s->ended_rows)
        s->ended_rows = tw_arena_alloc(&s->f->arena, s->batch.rows, sizeof *s->ended_rows);
    if (!s->ended_rows) {
        (void)TW_NO_MEMORY(&s->f->error);
        return;
    }
    s->ended_rows[index] = true;
    /* A last row names its worker, and could overtake a notice that was broadcast. The answer would
     * then end as if nothing were missing, so that row gets a notice of its own ahead of it. */
    const tw_ending ending = tw_states_ending(states, row->rid);
    if (ending != TW_NOT_ENDED && !(ending == TW_ENDED_BY_BROADCAST && row->route.data))
        return;
    char evicted[200];
    (void)snprintf(evicted, sizeof evicted,
                   "the detokenizer has evicted the request's state, since it had more requests "
                   "than SGLANG_DETOKENIZER_MAX_STATES=%zu",
                   states->capacity);
    fail_row(s, index,
             states->has_evicted ? evicted
                                 : "the detokenizer did not get the request's first output");
    s->next_state = NULL; /* Failing a request may free a state. */
}

/* A row's text */

/* Warns of a gap in a request's tokens. The count in a row with beams is that of all the beams. */
TW_INLINE void count_tokens(step *s, tw_request_state *state, const tw_token_row *row)
{
    state->received += row->ids.count;
    if (row->has_total && row->total != state->received && !row->is_beam) {
        tw_log_line(&s->f->peers->log, TW_SEVERITY_WARNING,
                    "%.*s has %" PRIu64 " output tokens by its scheduler's count, and %" PRIu64
                    " have arrived",
                    TW_SHOW(row->rid), row->total, state->received);
        state->received = row->total;
    }
}

static TW_NOINLINE void note_beams(step *s, size_t index, const tw_request_state *state)
{
    if (!s->beams)
        s->beams = tw_arena_alloc(&s->f->arena, s->batch.rows, 1);
    if (s->beams)
        s->beams[index] = TW_BEAM_HAS_STATE |
                          (state->stream.skips_special ? TW_BEAM_SKIPS_SPECIAL : 0) |
                          (state->keeps_stop ? TW_BEAM_KEEPS_STOP : 0);
    else
        (void)TW_NO_MEMORY(&s->f->error);
}

static bool is_among(int64_t id, tw_id_run ids)
{
    for (size_t i = 0; i < ids.count; i++) {
        if (ids.at[i] == id)
            return true;
    }
    return false;
}

/* Takes a row's tokens into its request's state, and returns the text that can be sent now. */
static tw_text text_of_row(const tw_text_options *options, tw_request_state *state,
                           const tw_token_row *row, tw_error *error)
{
    tw_id_run ids = row->ids;
    if (!row->is_finished)
        return tw_text_stream_step(&state->stream, ids.at, ids.count, error);
    const bool is_ignored = row->stop_is_empty && options->ignores_empty_stop;
    if (row->ends_in_stop_token && !is_ignored && !state->keeps_stop && ids.count > 0 &&
        !is_among(ids.at[ids.count - 1], options->kept_stop_tokens))
        ids.count--;
    const tw_stop stop = {is_ignored ? (tw_text){0} : tw_text_of(row->stop), state->keeps_stop};
    return tw_text_stream_finish(&state->stream, ids.at, ids.count, stop, error);
}

/* Most rows are one token with a short text, which is copied with one move of a fixed size. */
TW_INLINE void write_text(step *s, tw_request_state *state, const tw_token_row *row)
{
    tw_writer *w = &s->texts;
    const tw_short_piece *piece = row->ids.count == 1 && !row->is_finished
                                      ? tw_text_stream_try(&state->stream, *row->ids.at)
                                      : NULL;
    if (!piece) {
        tw_write_str(w, tw_span_of_text(text_of_row(&s->maker->options, state, row, w->error)));
    } else if (tw_reserve(w, 1 + sizeof *piece)) {
        *w->pos = TW_MP_FIXSTR + piece->size;
        memcpy(w->pos + 1, piece, sizeof *piece);
        w->pos += 1 + piece->size;
    }
}

TW_INLINE bool take_row(step *s, size_t index)
{
    tw_token_row row;
    if (!tw_token_batch_next(&s->batch, &row))
        return false;
    tw_request_state *state = state_for(s, &row);
    /* The row's own route wins, because one id can be in flight on two workers. */
    const tw_span route = row.route.data || !state ? row.route : state->route;
    if (route.data)
        tw_write_text(&s->routes, route);
    else
        tw_write_nil(&s->routes);

    if (!state) {
        tw_write_length(&s->texts, TW_STR, 0);
        if (!row.is_first)
            settle_stateless_row(s, index, &row);
        return true;
    }
    s->next_state = state->newer;
    count_tokens(s, state, &row);
    write_text(s, state, &row);
    if (row.is_beam)
        note_beams(s, index, state);
    if (row.is_finished)
        tw_states_remove(&s->maker->states, state);
    return true;
}

/* The batch */

static bool write_batch(step *s, tw_writer *w)
{
    tw_routed_frame *f = s->f;
    const tw_odd_values odd = {s->maker->options.host, f->peers->host->limits, &f->arena};
    f->inlined.max_size = TW_NO_FRAME_LIMIT;
    if (!tw_routed_inline(f) ||
        !tw_index_frame(&f->index, f->frame, odd.limits, &f->arena, &f->error) ||
        !tw_token_batch_open(&s->batch, &s->maker->tokens, &f->envelope, &f->index, odd, &f->error))
        return false;
    for (size_t row = 0; row < s->batch.rows; row++) {
        if (!take_row(s, row))
            return false;
    }
    const tw_text_columns columns = {tw_written(&s->texts), tw_written(&s->routes), fail_row, s};
    return tw_text_batch_write(&s->maker->text, &s->batch, &columns, w);
}

bool tw_make_text(tw_text_maker *maker, tw_routed_frame *f, tw_writer *w, tw_text_step *result)
{
    step s; /* Zeroing it would take as long as a small batch does. */
    s.f = f;
    s.maker = maker;
    s.next_state = maker->states.oldest;
    s.beams = NULL;
    s.ended_rows = NULL;
    s.is_split = false;
    s.texts = s.routes = tw_writer_on_heap(TW_NO_FRAME_LIMIT, &f->error);

    const bool ok = write_batch(&s, w);
    free(s.texts.start);
    free(s.routes.start);
    *result = (tw_text_step){tw_written(w), s.ended_rows};
    if (!ok || !s.beams)
        return ok;
    tw_detokenizer_host *host = maker->options.host;
    return host->decode_beams(host, (tw_span){s.beams, s.batch.rows}, &result->frame, &f->error);
}
