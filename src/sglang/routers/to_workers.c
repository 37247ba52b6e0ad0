/* Back to the tokenizer workers: each reply, and each row of a batch, to the one that it names. */
#include "sglang/stage/notify.h"
#include "sglang/stage/routed_frame.h"

/* Any output shows that the scheduler had the request, so its abort was not early after all. */
static void forget_abort(tw_routed_frame *f, tw_span rid)
{
    tw_early_aborts_take(&f->routing->early_aborts, rid, f->peers->host->now());
}

static tw_peer *worker_of_row(tw_routed_frame *f, const tw_split *split, size_t row,
                              tw_error *reason)
{
    if (tw_early_aborts_any(&f->routing->early_aborts))
        forget_abort(f, tw_row_text(f, split, TW_LABEL_RIDS, row));
    return tw_peers_reach(f->peers, tw_row_text(f, split, TW_LABEL_ROUTES, row), reason);
}

bool tw_route_outputs(tw_routed_frame *f)
{
    if (tw_has_rows(f->envelope.info)) {
        tw_split split;
        return tw_routed_open_rows(f, &split) &&
               tw_routed_scatter(f, &split, worker_of_row, f->routing->options.row_by_row);
    }

    if (!tw_routed_read(f))
        return false;
    forget_abort(f, tw_envelope_text(&f->envelope, TW_LABEL_RID));
    tw_span route = tw_envelope_text(&f->envelope, TW_LABEL_ROUTE);
    tw_peer *worker = tw_peers_reach(f->peers, route, &f->error);
    if (worker)
        tw_routed_send(f, worker, f->frame);
    else if (tw_is_notice(f->frame))
        tw_forward_notice(f->routing, f->frame);
    else
        tw_routed_refuse(f, &f->envelope, f->error.message);
    return true;
}
