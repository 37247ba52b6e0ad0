#include "sglang/stage/routed_frame.h"

#include <inttypes.h>
#include <stdlib.h>

#include "sglang/protocol/notice.h"
#include "sglang/stage/notify.h"

void tw_routed_run(tw_sglang_stage *stage, tw_span frame, tw_flow_fn *flow)
{
    tw_routed_frame f;
    f.stage = stage;
    f.peers = &stage->router.peers;
    f.frame = frame;
    f.arena = (tw_arena){0};
    f.scattered = 0;
    f.inlined = f.draft = tw_writer_on_heap(f.peers->host->limits.max_frame, &f.error);
    tw_error_clear(&f.error);
    if (!tw_envelope_open(&f.envelope, &stage->protocol, frame, &f.error) || !flow(&f))
        tw_peers_drop(f.peers, NULL, f.frame, f.error.message);
    tw_arena_reset(&f.arena);
    free(f.inlined.start);
    free(f.draft.start);
}

/* The most bytes that the parts of a frame may come to. That is never less than a sender could have
 * spelled out in a frame of the default limit. */
static uint64_t byte_limit(const tw_routed_frame *f)
{
    const uint64_t in_proportion = tw_expanded_bytes_limit(f->frame.size);
    return in_proportion > TW_DEFAULT_LIMITS.max_frame ? in_proportion
                                                       : TW_DEFAULT_LIMITS.max_frame;
}

static bool too_large(tw_routed_frame *f)
{
    return TW_FAIL(&f->error, TW_ERR_LIMIT, 0,
                   "what its parts share expands it past the limit of %" PRIu64
                   " values or %" PRIu64 " bytes",
                   tw_expansion_limit(f->frame.size), byte_limit(f));
}

bool tw_routed_read(tw_routed_frame *f)
{
    if (!tw_index_frame(&f->index, f->frame, f->peers->host->limits, &f->arena, &f->error))
        return false;
    /* A shared value is read or copied again for each request that refers to it. */
    const tw_expanded_size size = f->index.size;
    if (f->envelope.info->role == TW_ROLE_REQUEST_BATCH &&
        (size.values > tw_expansion_limit(f->frame.size) || size.bytes > byte_limit(f)))
        return too_large(f);
    return tw_envelope_read(&f->envelope, &f->index, &f->error);
}

bool tw_routed_inline(tw_routed_frame *f)
{
    if (!(f->envelope.flags & TW_FLAG_POOLED))
        return true;
    if (!tw_inline_slots(f->frame, tw_peers_slots(f->peers), &f->inlined))
        return false;
    f->frame = (tw_span){f->inlined.start, tw_writer_size(&f->inlined)};
    return tw_envelope_open(&f->envelope, &f->stage->protocol, f->frame, &f->error);
}

tw_writer *tw_routed_redraft(tw_routed_frame *f)
{
    if (f->error.status != TW_OK) { /* An error leaves a writer without room. */
        free(f->draft.start);
        f->draft = tw_writer_on_heap(f->peers->host->limits.max_frame, &f->error);
        tw_error_clear(&f->error);
    }
    f->draft.pos = f->draft.start;
    return &f->draft;
}

void tw_routed_send(tw_routed_frame *f, tw_peer *peer, tw_span message)
{
    tw_error error;
    tw_error_clear(&error);
    if (!tw_peer_send(f->peers, peer, message, true, &error))
        tw_peers_drop(f->peers, peer, message, error.message);
}

void tw_routed_send_to_worker(tw_routed_frame *f,
                              void (*forward_notice)(tw_sglang_stage *stage, tw_span notice))
{
    tw_error reason;
    tw_error_clear(&reason);
    tw_peer *worker =
        tw_peers_reach(f->peers, tw_envelope_text(&f->envelope, TW_LABEL_ROUTE), &reason);
    if (worker)
        tw_routed_send(f, worker, f->frame);
    else if (tw_is_notice(f->frame))
        forward_notice(f->stage, f->frame);
    else
        tw_routed_refuse(f, &f->envelope, reason.message);
}

void tw_routed_refuse(tw_routed_frame *f, const tw_envelope *message, const char *reason)
{
    const tw_lost_request request = {tw_span_of(message->info->name),
                                     tw_envelope_text(message, TW_LABEL_RID),
                                     tw_envelope_text(message, TW_LABEL_ROUTE)};
    tw_notify_unrouted(f->stage, &request, reason);
}

/* Batches of requests */

bool tw_routed_unbatch(tw_routed_frame *f, tw_request_step *step)
{
    tw_wire_cursor requests;
    if (!tw_requests_open(&requests, &f->envelope, &f->error))
        return false;
    while (requests.left > 0) {
        tw_envelope request;
        tw_writer *draft = tw_routed_redraft(f);
        const uint8_t *start = requests.in.pos;
        if (!tw_requests_next(&requests, &f->envelope, &f->stage->protocol, &request)) {
            const tw_span item = {start, (size_t)(requests.in.pos - start)};
            tw_notify_all_unrouted(f->stage, item, f->error.message);
        } else if (tw_envelope_write(&request, draft)) {
            step(f, &request, tw_routed_draft(f));
        } else {
            tw_routed_refuse(f, &request, f->error.message);
        }
    }
    return true;
}

/* Batches of outputs */

bool tw_routed_open_rows(tw_routed_frame *f, tw_split *split)
{
    tw_split_layout layout = tw_layout_of_rows(f->envelope.info);
    return tw_split_open(split, &layout, f->frame, f->peers->host->limits, &f->arena, &f->error);
}

void tw_routed_refuse_row(tw_routed_frame *f, const tw_split *split, size_t row, const char *reason)
{
    const tw_lost_request request = {tw_span_of(f->envelope.info->name),
                                     tw_row_text(f, split, TW_LABEL_RIDS, row),
                                     tw_row_text(f, split, TW_LABEL_ROUTES, row)};
    tw_notify_unrouted(f->stage, &request, reason);
}

/* Where the rows of a batch go. */
typedef struct plan {
    tw_peer **by_row;
    tw_peer **peers; /* each peer once, in the order of their first rows */
    size_t peer_count;
    size_t *sorted_rows; /* grouped by peer; each peer's `rows` points into this */
} plan;

static bool make_plan(tw_routed_frame *f, const tw_split *split, tw_row_rule *rule, plan *to)
{
    *to = (plan){
        .by_row = (tw_peer **)tw_arena_alloc(&f->arena, split->rows, sizeof *to->by_row),
        .peers = (tw_peer **)tw_arena_alloc(&f->arena, split->rows, sizeof *to->peers),
        .sorted_rows = tw_arena_alloc(&f->arena, split->rows, sizeof *to->sorted_rows),
    };
    if (!to->by_row || !to->peers || !to->sorted_rows)
        return TW_FAIL(&f->error, TW_ERR_MEMORY, 0, "no memory to sort %zu rows", split->rows);

    const char **reasons = NULL; /* of the rows that fail */
    bool is_out_of_memory = false;
    for (size_t row = 0; row < split->rows; row++) {
        tw_error reason;
        tw_error_clear(&reason);
        tw_peer *peer = to->by_row[row] = rule(f, split, row, &reason);
        if (peer && peer->row_count++ == 0)
            to->peers[to->peer_count++] = peer;
        if (peer || reason.status == TW_OK)
            continue;
        if (!reasons)
            reasons = (const char **)tw_arena_alloc(&f->arena, split->rows, sizeof *reasons);
        if (reasons)
            reasons[row] = tw_arena_copy(&f->arena, tw_span_of(reason.message));
        is_out_of_memory |= !reasons || !reasons[row];
    }

    for (size_t i = 0, used = 0; i < to->peer_count; i++) {
        to->peers[i]->rows = to->sorted_rows + used;
        used += to->peers[i]->row_count;
        to->peers[i]->row_count = 0;
    }
    for (size_t row = 0; row < split->rows; row++) {
        tw_peer *peer = to->by_row[row];
        if (peer)
            peer->rows[peer->row_count++] = row;
        else if (reasons && reasons[row]) /* Every worker that may have the request is known now. */
            tw_routed_refuse_row(f, split, row, reasons[row]);
        else if (is_out_of_memory)
            tw_routed_refuse_row(f, split, row, "out of memory");
    }
    return true;
}

static bool send_part(tw_routed_frame *f, tw_split *split, tw_peer *peer, const size_t *rows,
                      size_t count)
{
    tw_writer *draft = tw_routed_redraft(f);
    if (f->scattered > byte_limit(f))
        return too_large(f);
    if (count == split->rows && f->frame.size <= f->peers->host->limits.max_frame)
        return tw_peer_send(f->peers, peer, f->frame, true, &f->error);
    bool written = tw_split_write(split, rows, count, draft);
    f->scattered += tw_writer_size(draft); /* Each part repeats the fields that have no rows. */
    return written && tw_peer_send(f->peers, peer, tw_routed_draft(f), true, &f->error);
}

/* A part that cannot be sent is tried again in halves, until only the rows at fault are left. */
static void send_rows(tw_routed_frame *f, tw_split *split, tw_peer *peer, const size_t *rows,
                      size_t count)
{
    if (send_part(f, split, peer, rows, count))
        return;
    const tw_status status = f->error.status;
    const bool is_about_rows =
        status != TW_ERR_TIMEOUT && status != TW_ERR_SYSTEM && status != TW_ERR_MEMORY;
    if (count > 1 && is_about_rows && !(f->envelope.flags & TW_FLAG_POOLED)) {
        send_rows(f, split, peer, rows, count / 2);
        send_rows(f, split, peer, rows + count / 2, count - count / 2);
        return;
    }
    for (size_t i = 0; i < count; i++)
        tw_routed_refuse_row(f, split, rows[i], f->error.message);
}

bool tw_routed_scatter(tw_routed_frame *f, tw_split *split, tw_row_rule *rule, bool row_by_row)
{
    plan to;
    if (!make_plan(f, split, rule, &to))
        return false;
    const bool one_by_one = row_by_row || split->ragged;
    const bool goes_whole = to.peer_count == 1 && to.peers[0]->row_count == split->rows &&
                            (!one_by_one || split->rows == 1);
    const bool ok = goes_whole || !(f->envelope.flags & TW_FLAG_POOLED) ||
                    (tw_routed_inline(f) && tw_routed_open_rows(f, split));
    for (size_t i = 0; i < to.peer_count; i++) {
        tw_peer *peer = to.peers[i];
        size_t step = one_by_one ? 1 : peer->row_count;
        for (size_t done = 0; ok && done < peer->row_count; done += step)
            send_rows(f, split, peer, peer->rows + done, step);
        peer->row_count = 0;
    }
    return ok;
}
