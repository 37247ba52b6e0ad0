/* The flow back to the tokenizer workers. Each reply, and each row of a batch, goes to the worker
 * whose address it carries. */
#include "sglang/routers/routing.h"
#include "sglang/stage/notify.h"

/* Any output shows that the scheduler had the request, so its abort was not early after all. */
static void forget_abort(tw_routed_frame *f, tw_span rid)
{
    tw_early_aborts_take(&tw_routing_of(f)->early_aborts, rid, f->peers->host->now());
}

static tw_peer *worker_of_row(tw_routed_frame *f, const tw_split *split, size_t row,
                              tw_error *reason)
{
    if (tw_early_aborts_any(&tw_routing_of(f)->early_aborts))
        forget_abort(f, tw_row_text(f, split, TW_LABEL_RIDS, row));
    const tw_span route = tw_row_text(f, split, TW_LABEL_ROUTES, row);
    if (route.data)
        return tw_peers_reach(f->peers, route, reason);
    /* SGLang's Python detokenizer keeps a request's route in its state. */
    tw_error_set(reason, TW_ERR_MALFORMED, 0,
                 "it names no worker, as happens when a detokenizer has more requests than "
                 "SGLANG_DETOKENIZER_MAX_STATES");
    return NULL;
}

bool tw_route_to_workers(tw_routed_frame *f)
{
    if (tw_has_rows(f->envelope.info)) {
        tw_split split;
        return tw_routed_open_rows(f, &split) &&
               tw_routed_scatter(f, &split, worker_of_row, f->stage->row_by_row);
    }

    if (!tw_routed_read(f))
        return false;
    forget_abort(f, tw_envelope_text(&f->envelope, TW_LABEL_RID));
    /* A router that listens to outputs is itself where the way back leads. */
    const bool ends_way_back = tw_routing_of(f)->options.inputs[TW_FLOW_OUTPUTS];
    tw_routed_send_to_worker(f, ends_way_back ? tw_broadcast_notice : tw_forward_notice);
    return true;
}
