/* Through a detokenizer: tokens become text, and go on to the one tokenizer, which is the target,
 * or else to the tokenizer worker that each row names. */
#include <inttypes.h>
#include <stdlib.h>

#include "sglang/stage/notify.h"
#include "sglang/stage/routed_frame.h"

/* A batch of text is made whole, and goes in parts if it is over the limit. */
#define NO_LIMIT (SIZE_MAX / 2)

/* Sending on */

static tw_peer *the_tokenizer(tw_routed_frame *f, const tw_split *split, size_t row,
                              tw_error *reason)
{
    (void)split, (void)row, (void)reason;
    return f->routing->targets[0];
}

static bool send_output(tw_routed_frame *f)
{
    if (!tw_has_one_tokenizer(f->routing))
        return tw_route_outputs(f);
    if (f->frame.size <= f->peers->host->limits.max_frame || !tw_has_rows(f->envelope.info)) {
        tw_routed_send(f, f->routing->targets[0], f->frame);
        return true;
    }
    tw_split split;
    return tw_routed_open_rows(f, &split) && tw_routed_scatter(f, &split, the_tokenizer, false);
}

/* A batch of tokens */

typedef struct step {
    tw_routed_frame *f;
    tw_detokenizer *detokenizer;
    tw_token_batch batch;
    tw_writer texts, routes;
    tw_request_state *next_state; /* a guess */
    uint8_t *beams;               /* a byte for each row, if any has beams */
    bool is_split;                /* only once a row has failed */
    tw_split split;
} step;

static TW_NOINLINE tw_request_state *start_request(step *s, tw_token_row *row)
{
    const tw_token_header *header = &row->header;
    tw_request_state *state = tw_states_add(&s->detokenizer->states, row->rid, header->route);
    if (!state) {
        (void)TW_NO_MEMORY(&s->f->error);
        return NULL;
    }
    state->keeps_stop = header->keeps_stop;
    (void)tw_text_stream_init(&state->stream, s->f->routing->options.detokenizing->vocabulary,
                              header->context.at, header->context.count, header->skips_special,
                              &s->f->error);
    if (!s->detokenizer->tokens.header)
        row->ids = (tw_id_run){row->ids.at + header->context.count,
                               row->ids.count - header->context.count};
    return state;
}

/* A header starts its request afresh, unless every row has one. */
TW_INLINE tw_request_state *state_for(step *s, tw_token_row *row)
{
    const bool is_first = row->has_header && s->detokenizer->tokens.header;
    tw_request_state *state =
        is_first ? NULL : tw_states_guess(&s->detokenizer->states, s->next_state, row->rid);
    if (state || row->has_header)
        return state ? state : start_request(s, row);
    tw_log_line(&s->f->peers->log, TW_SEVERITY_WARNING,
                "an output of %.*s has no text: the request has ended already, or was the oldest "
                "of more than SGLANG_DETOKENIZER_MAX_STATES=%zu",
                TW_SHOW(row->rid), s->detokenizer->states.capacity);
    return NULL;
}

/* The count of a row that has beams is that of all their tokens. */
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

TW_INLINE void write_text(step *s, tw_request_state *state, const tw_token_row *row)
{
    tw_writer *w = &s->texts;
    const tw_short_piece *piece = row->ids.count == 1 && !row->is_finished
                                      ? tw_text_stream_try(&state->stream, *row->ids.at)
                                      : NULL;
    if (!piece) {
        const tw_detokenizing *options = s->f->routing->options.detokenizing;
        tw_write_str(w, tw_span_of_text(tw_detokenize_row(options, state, row, w->error)));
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
    /* The row's own is the surer: one id can be in flight on two workers. */
    const tw_span route = row.route.data || !state ? row.route : state->route;
    if (route.data)
        tw_write_text(&s->routes, route);
    else
        tw_write_nil(&s->routes);

    if (!state) {
        tw_write_length(&s->texts, TW_STR, 0);
        return true;
    }
    s->next_state = state->newer;
    count_tokens(s, state, &row);
    write_text(s, state, &row);
    if (row.is_beam)
        note_beams(s, index, state);
    if (row.is_finished)
        tw_states_remove(&s->detokenizer->states, state);
    return true;
}

/* Its notice goes ahead of the batch, so the tokenizer will not use the row. */
static void fail_row(void *user, size_t row, const char *reason)
{
    step *s = user;
    s->is_split = s->is_split || tw_routed_open_rows(s->f, &s->split);
    if (s->is_split)
        tw_routed_refuse_row(s->f, &s->split, row, reason);
}

static bool make_text(step *s, tw_writer *w)
{
    tw_routed_frame *f = s->f;
    f->inlined.max_size = NO_LIMIT;
    if (!tw_routed_inline(f) ||
        !tw_index_frame(&f->index, f->frame, f->peers->host->limits, &f->arena, &f->error) ||
        !tw_token_batch_open(&s->batch, &s->detokenizer->tokens, &f->envelope, &f->index, &f->arena,
                             &f->error))
        return false;
    for (size_t row = 0; row < s->batch.rows; row++) {
        if (!take_row(s, row))
            return false;
    }
    const tw_text_columns columns = {tw_written(&s->texts), tw_written(&s->routes), fail_row, s};
    return tw_text_batch_write(&s->detokenizer->text, &s->batch, &columns, w);
}

static bool detokenize(tw_routed_frame *f)
{
    tw_detokenizing *options = f->routing->options.detokenizing;
    step s; /* not zeroed, since that would take as long as a small batch does */
    s.f = f;
    s.detokenizer = &f->routing->detokenizer;
    s.next_state = s.detokenizer->states.oldest;
    s.beams = NULL;
    s.is_split = false;
    tw_writer w = s.texts = s.routes = tw_writer_on_heap(NO_LIMIT, &f->error);

    bool ok = make_text(&s, &w);
    tw_span text = tw_written(&w);
    if (ok && s.beams)
        ok = options->decode_beams(options, (tw_span){s.beams, s.batch.rows}, &text, &f->error);
    if (ok)
        tw_routed_run(f->routing, text, send_output);
    free(s.texts.start);
    free(s.routes.start);
    free(w.start);
    return ok;
}

/* Other messages */

/* It keeps its place among the rows, and its request's last row may be the one that was lost. */
static bool pass_on_notice(tw_routed_frame *f, tw_request_state *state)
{
    const uint8_t *route = f->envelope.at[TW_LABEL_ROUTE], *end = f->frame.data + f->frame.size;
    const bool gains_route = state && state->route.data && *route == TW_MP_NIL;
    tw_writer w = tw_writer_on_heap(NO_LIMIT, &f->error);
    if (gains_route) {
        tw_write_raw(&w, (tw_span){f->frame.data, (size_t)(route - f->frame.data)});
        tw_write_text(&w, state->route);
        tw_write_raw(&w, (tw_span){route + 1, (size_t)(end - route - 1)});
    }
    tw_states_remove(&f->routing->detokenizer.states, state);
    const bool ok = tw_writer_finish(&w);
    if (ok)
        tw_routed_run(f->routing, gains_route ? tw_written(&w) : f->frame, send_output);
    free(w.start);
    return ok;
}

bool tw_route_tokens(tw_routed_frame *f)
{
    tw_detokenizer *d = &f->routing->detokenizer;
    const tw_message_info *info = f->envelope.info;
    if (info == d->tokens.info)
        return detokenize(f);
    if (tw_has_rows(info)) /* embeddings */
        return send_output(f);
    if (info != d->release && info->role != TW_ROLE_ABORT) {
        tw_detokenizing *options = f->routing->options.detokenizing;
        return options->control(options, f->frame, &f->error);
    }

    if (!tw_routed_read(f))
        return false;
    tw_request_state *state =
        tw_states_find(&d->states, tw_envelope_text(&f->envelope, TW_LABEL_RID));
    if (info->role == TW_ROLE_ABORT)
        return pass_on_notice(f, state);
    tw_states_remove(&d->states, state);
    return true;
}
