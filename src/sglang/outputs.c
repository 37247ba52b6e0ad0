/* Back to the tokenizer workers: each reply, and each row of a batch, to the one that it names. */
#include "router/routed_frame.h"

/* Any output shows that the scheduler had the request, so its abort was not early after all. */
static void forget_abort(tw_router *router, tw_span rid)
{
    tw_early_aborts_take(&router->early_aborts, rid, tw_router_now(router));
}

static tw_outlet *worker_of_row(tw_router *router, const tw_meaning *meaning, const tw_split *split,
                                size_t row, tw_error *reason)
{
    if (tw_early_aborts_any(&router->early_aborts))
        forget_abort(router, tw_split_text(split, meaning->field[TW_LABEL_RIDS], row));
    tw_span route = tw_split_text(split, meaning->field[TW_LABEL_ROUTES], row);
    return tw_outlets_reach(&router->outlets, route, reason);
}

bool tw_route_outputs(tw_passage *p)
{
    tw_router *router = p->router;
    if (tw_has_rows(p->envelope.meaning)) {
        tw_split split;
        return tw_passage_open_rows(p, &split) &&
               tw_passage_scatter(p, &split, worker_of_row, router->options.row_by_row);
    }

    if (!tw_passage_read(p))
        return false;
    tw_span rid = tw_envelope_text(&p->envelope, TW_LABEL_RID);
    forget_abort(router, rid);
    tw_span route = tw_envelope_text(&p->envelope, TW_LABEL_ROUTE);
    tw_outlet *worker = tw_outlets_reach(&router->outlets, route, &p->error);
    if (worker) {
        tw_outlet_send(&router->outlets, worker, p->frame);
    } else {
        tw_note_unrouted(router, p->envelope.meaning, rid, p->error.message);
        tw_release_slots(&router->outlets.senders, p->frame);
    }
    return true;
}
