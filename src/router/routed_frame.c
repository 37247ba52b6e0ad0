#include "router/routed_frame.h"

#include <inttypes.h>
#include <stdlib.h>

#include "wire/expanded_size.h"

enum {
    MAX_QUOTED = 80, /* bytes of an id in the log */
    /* Bytes are cheap to pass on, and a whole batch of requests may share one image. */
    BYTES_PER_VALUE = 16,
};

bool tw_passage_open(tw_passage *p, tw_router *router, tw_span frame)
{
    const tw_router_options *options = &router->options;
    p->router = router;
    p->frame = frame;
    p->arena = (tw_arena){0};
    p->scattered = 0;
    p->inlined = p->draft = tw_writer_on_heap(options->limits.max_frame, &p->error);
    tw_error_clear(&p->error);

    if (frame.size > options->limits.max_frame)
        return TW_FAIL(&p->error, TW_ERR_LIMIT, 0, "it is over the limit of %zu bytes",
                       options->limits.max_frame);
    if (frame.size == 0)
        return TW_FAIL(&p->error, TW_ERR_TRUNCATED, 0, "it is empty");
    if (!tw_opens_with_header(frame) &&
        !options->io->to_native(options->host, frame, &p->frame, &p->error))
        return false;
    return tw_envelope_open(&p->envelope, &router->protocol, p->frame, &p->error);
}

void tw_passage_close(tw_passage *p)
{
    tw_arena_reset(&p->arena);
    free(p->inlined.start);
    free(p->draft.start);
}

/* The most bytes that the parts of a frame may come to. */
static uint64_t byte_limit(const tw_passage *p)
{
    return BYTES_PER_VALUE * tw_expansion_limit(p->frame.size);
}

static bool too_large(tw_passage *p)
{
    return TW_FAIL(&p->error, TW_ERR_LIMIT, 0,
                   "what its parts share expands it past the limit of %" PRIu64
                   " values or %" PRIu64 " bytes",
                   tw_expansion_limit(p->frame.size), byte_limit(p));
}

/* A shared value is read, hashed or copied again for each request or row that refers to it. */
static bool check_weight(tw_passage *p)
{
    tw_weight weight;
    if (!(p->envelope.flags & TW_FLAG_SHARED))
        return true;
    if (!tw_weigh(p->frame, p->router->options.limits.max_depth, &weight, &p->error))
        return false;
    return (weight.values <= tw_expansion_limit(p->frame.size) && weight.bytes <= byte_limit(p)) ||
           too_large(p);
}

bool tw_passage_read(tw_passage *p)
{
    bool has_parts = p->envelope.meaning->role == TW_ROLE_REQUEST_BATCH;
    return (!has_parts || check_weight(p)) &&
           tw_shares_index(&p->shares, p->frame, p->envelope.flags, p->router->options.limits,
                           &p->arena, &p->error) &&
           tw_envelope_read(&p->envelope, &p->shares, &p->error);
}

bool tw_passage_inline(tw_passage *p)
{
    if (!(p->envelope.flags & TW_FLAG_POOLED))
        return true;
    if (!tw_inline_slots(&p->router->outlets.senders, p->frame, &p->inlined))
        return false;
    p->frame = (tw_span){p->inlined.start, tw_writer_size(&p->inlined)};
    return tw_envelope_open(&p->envelope, &p->router->protocol, p->frame, &p->error);
}

tw_writer *tw_passage_redraft(tw_passage *p)
{
    p->draft.pos = p->draft.start;
    return &p->draft;
}

void tw_note_unrouted(tw_router *router, const tw_meaning *meaning, tw_span rid, const char *reason)
{
    router->outlets.counters.unrouted++;
    if (rid.size > 0)
        tw_outlets_log(&router->outlets, TW_SEVERITY_WARNING, "cannot route %s of %.*s: %s",
                       meaning->name, (int)(rid.size < MAX_QUOTED ? rid.size : MAX_QUOTED),
                       rid.data, reason);
    else
        tw_outlets_log(&router->outlets, TW_SEVERITY_WARNING, "cannot route %s: %s", meaning->name,
                       reason);
}

/* Batches of outputs */

bool tw_passage_open_rows(tw_passage *p, tw_split *split)
{
    tw_split_layout layout = tw_layout_of_rows(p->envelope.meaning);
    return check_weight(p) &&
           tw_split_open(split, &layout, p->frame, p->router->options.limits, &p->arena, &p->error);
}

/* Where the rows of a batch go. */
typedef struct plan {
    tw_outlet **by_row;
    tw_outlet **outlets; /* each once, by its first row */
    size_t outlet_count;
    size_t *sorted_rows; /* which the outlets' `rows` point into */
} plan;

static bool make_plan(tw_passage *p, const tw_split *split, tw_row_rule *rule, plan *to)
{
    *to = (plan){
        .by_row = (tw_outlet **)tw_arena_alloc(&p->arena, split->rows, sizeof *to->by_row),
        .outlets = (tw_outlet **)tw_arena_alloc(&p->arena, split->rows, sizeof *to->outlets),
        .sorted_rows = tw_arena_alloc(&p->arena, split->rows, sizeof *to->sorted_rows),
    };
    if (!to->by_row || !to->outlets || !to->sorted_rows)
        return TW_FAIL(&p->error, TW_ERR_MEMORY, 0, "no memory to sort %zu rows", split->rows);

    const tw_meaning *meaning = p->envelope.meaning;
    for (size_t row = 0; row < split->rows; row++) {
        tw_error reason;
        tw_error_clear(&reason);
        tw_outlet *outlet = to->by_row[row] = rule(p->router, meaning, split, row, &reason);
        if (!outlet)
            tw_note_unrouted(p->router, meaning, tw_split_text(split, split->layout.ids, row),
                             reason.message);
        else if (outlet->row_count++ == 0)
            to->outlets[to->outlet_count++] = outlet;
    }

    for (size_t i = 0, used = 0; i < to->outlet_count; i++) {
        to->outlets[i]->rows = to->sorted_rows + used;
        used += to->outlets[i]->row_count;
        to->outlets[i]->row_count = 0;
    }
    for (size_t row = 0; row < split->rows; row++) {
        tw_outlet *outlet = to->by_row[row];
        if (outlet)
            outlet->rows[outlet->row_count++] = row;
    }
    return true;
}

static bool send_rows(tw_passage *p, tw_split *split, tw_outlet *outlet, const size_t *rows,
                      size_t count)
{
    if (count == split->rows) {
        tw_outlet_send(&p->router->outlets, outlet, p->frame);
        return true;
    }
    if (p->envelope.flags & TW_FLAG_POOLED &&
        !(tw_passage_inline(p) && tw_passage_open_rows(p, split)))
        return false;
    if (!tw_split_write(split, rows, count, tw_passage_redraft(p)))
        return false;
    p->scattered += tw_writer_size(&p->draft); /* each part repeats the fields that have no rows */
    if (p->scattered > byte_limit(p))
        return too_large(p);
    tw_outlet_send(&p->router->outlets, outlet, tw_passage_draft(p));
    return true;
}

bool tw_passage_scatter(tw_passage *p, tw_split *split, tw_row_rule *rule, bool row_by_row)
{
    plan to;
    bool ok = make_plan(p, split, rule, &to);
    for (size_t i = 0; i < to.outlet_count; i++) {
        tw_outlet *outlet = to.outlets[i];
        size_t step = row_by_row || split->ragged ? 1 : outlet->row_count;
        for (size_t done = 0; ok && done < outlet->row_count; done += step)
            ok = send_rows(p, split, outlet, outlet->rows + done, step);
        outlet->row_count = 0;
    }
    if (to.outlet_count == 0)
        tw_release_slots(&p->router->outlets.senders, p->frame);
    return ok;
}
