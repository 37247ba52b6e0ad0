#include "sglang/detokenizer/detokenizer.h"

#include <stdlib.h>

#include "base/clock.h"
#include "sglang/stage/notify.h"

static tw_detokenizer *detokenizer_of(const tw_routed_frame *f)
{
    return (tw_detokenizer *)f->stage;
}

/* Sending on */

static tw_peer *receiver_of_row(tw_routed_frame *f, const tw_split *split, size_t row,
                                tw_error *reason)
{
    const tw_detokenizer *d = detokenizer_of(f);
    if (d->tokenizer)
        return d->tokenizer;
    const tw_span route = tw_row_text(f, split, TW_LABEL_ROUTES, row);
    if (!route.data && d->ended_rows && d->ended_rows[row])
        return NULL;
    return tw_peers_reach(f->peers, route, reason);
}

static bool send_rows(tw_routed_frame *f)
{
    const tw_detokenizer *d = detokenizer_of(f);
    if (d->tokenizer && f->frame.size <= f->peers->host->limits.max_frame) {
        tw_routed_send(f, d->tokenizer, f->frame);
        return true;
    }
    tw_split split;
    return tw_routed_open_rows(f, &split) &&
           tw_routed_scatter(f, &split, receiver_of_row, !d->tokenizer && d->stage.row_by_row);
}

static bool send_abort(tw_routed_frame *f)
{
    tw_peer *tokenizer = detokenizer_of(f)->tokenizer;
    if (tokenizer)
        tw_routed_send(f, tokenizer, f->frame);
    else if (tw_routed_read(f))
        tw_routed_send_to_worker(f, tw_forward_notice);
    return f->error.status == TW_OK;
}

/* Records that a notice with this route has gone out for a request. */
static void end_in_failure(tw_detokenizer *d, tw_span rid, tw_span route)
{
    const bool is_direct = d->tokenizer || route.data;
    tw_states_end(&d->maker.states, rid, is_direct ? TW_ENDED_BY_NOTICE : TW_ENDED_BY_BROADCAST);
}

/* Each kind of message */

static bool detokenize(tw_routed_frame *f)
{
    tw_detokenizer *d = detokenizer_of(f);
    tw_writer w = tw_writer_on_heap(TW_NO_FRAME_LIMIT, &f->error);
    tw_text_step step;
    const bool ok = tw_make_text(&d->maker, f, &w, &step);
    if (ok) {
        d->ended_rows = step.ended_rows;
        tw_routed_run(&d->stage, step.frame, send_rows);
        d->ended_rows = NULL;
    }
    free(w.start);
    return ok;
}

/* A failure notice passes through here to keep its place among its request's rows. It gains the
 * route from the request's state. That state is freed, since the last row may be the one lost. */
static bool pass_on_notice(tw_routed_frame *f)
{
    tw_detokenizer *d = detokenizer_of(f);
    const tw_span rid = tw_envelope_text(&f->envelope, TW_LABEL_RID);
    const tw_request_state *state = tw_states_find(&d->maker.states, rid);
    const uint8_t *route = f->envelope.at[TW_LABEL_ROUTE], *end = f->frame.data + f->frame.size;
    const bool gains_route = state && state->route.data && *route == TW_MP_NIL;
    tw_writer w = tw_writer_on_heap(TW_NO_FRAME_LIMIT, &f->error);
    if (gains_route) {
        tw_write_raw(&w, (tw_span){f->frame.data, (size_t)(route - f->frame.data)});
        tw_write_text(&w, state->route);
        tw_write_raw(&w, (tw_span){route + 1, (size_t)(end - route - 1)});
    }
    end_in_failure(d, rid,
                   gains_route ? state->route : tw_envelope_text(&f->envelope, TW_LABEL_ROUTE));
    const bool ok = tw_writer_finish(&w);
    if (ok)
        tw_routed_run(&d->stage, gains_route ? tw_written(&w) : f->frame, send_abort);
    free(w.start);
    return ok;
}

static bool release(tw_routed_frame *f)
{
    tw_states_end(&detokenizer_of(f)->maker.states, tw_envelope_text(&f->envelope, TW_LABEL_RID),
                  TW_ENDED_BY_RELEASE);
    return true;
}

/* What SGLang does with a control message, such as collecting all garbage, can take half a second.
 * That is no work on messages, so it is taken out of the time that the router counts. */
static bool hand_to_sglang(tw_routed_frame *f)
{
    tw_detokenizer_host *host = detokenizer_of(f)->maker.options.host;
    const uint64_t start = tw_thread_time();
    const bool ok = host->control(host, f->frame, &f->error);
    f->peers->counters.decode_ns -= tw_thread_time() - start;
    return ok;
}

static bool handle(tw_routed_frame *f)
{
    const tw_detokenizer *d = detokenizer_of(f);
    const tw_message_info *info = f->envelope.info;
    if (info == d->maker.tokens.info)
        return detokenize(f);
    if (tw_has_rows(info)) /* Embeddings have no text. */
        return send_rows(f);
    if (info == d->release)
        return tw_routed_read(f) && release(f);
    if (info->role == TW_ROLE_ABORT)
        return tw_routed_read(f) && pass_on_notice(f);
    return hand_to_sglang(f);
}

/* The stage */

static void route(void *stage, size_t input, tw_span frame)
{
    (void)input;
    tw_routed_run(stage, frame, handle);
}

/* The request's state has the route that most rows leave out. */
static void fail_request(tw_sglang_stage *stage, const tw_lost_request *request, tw_cause cause,
                         const char *reason)
{
    tw_detokenizer *d = (tw_detokenizer *)stage;
    const tw_request_state *state = tw_states_find(&d->maker.states, request->rid);
    tw_lost_request routed = *request;
    if (state && !routed.route.data)
        routed.route = state->route;
    /* A notice that was broadcast is sent again when the request's last row names its worker. */
    if (!state && tw_states_ending(&d->maker.states, request->rid) == TW_ENDED_BY_BROADCAST)
        (void)tw_send_uncounted_notice(stage, d->tokenizer, &routed, reason);
    else
        tw_send_notice(stage, d->tokenizer, &routed, cause, reason);
    end_in_failure(d, routed.rid, routed.route);
}

tw_detokenizer *tw_detokenizer_create(const tw_detokenizer_options *options, tw_error *error)
{
    tw_detokenizer *d = calloc(1, sizeof *d);
    if (!d) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    tw_socket *const inputs[TW_MAX_AWAITED] = {options->input};
    const tw_stage callbacks = {route, tw_notify_dropped, &d->stage};
    if (!tw_sglang_stage_init(&d->stage, &options->stage, inputs, callbacks, fail_request, error) ||
        !tw_text_maker_init(&d->maker, &options->text, &d->stage.protocol, error)) {
        tw_detokenizer_destroy(d);
        return NULL;
    }
    d->tokenizer = options->has_one_tokenizer ? d->stage.way_back : NULL;
    d->release = tw_message_named(&d->stage.protocol, "DetokenizeReleaseReq");
    return d;
}

void tw_detokenizer_destroy(tw_detokenizer *detokenizer)
{
    if (!detokenizer)
        return;
    tw_sglang_stage_reset(&detokenizer->stage);
    tw_text_maker_reset(&detokenizer->maker);
    free(detokenizer);
}
