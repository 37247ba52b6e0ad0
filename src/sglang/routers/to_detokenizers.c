/* The flow from the schedulers to several detokenizers. A batch is cut so that each row goes to the
 * detokenizer that has its request's state. */
#include "sglang/routers/routing.h"

#define NO_KEY "it has no request id"

static tw_peer *detokenizer_of_row(tw_routed_frame *f, const tw_split *split, size_t row,
                                   tw_error *reason)
{
    tw_span rid = {0}, route = {0}; /* Only the one that decides is looked up. */
    if (!f->stage->protocol.profile.detokenizer_is_chosen_by_request_id)
        route = tw_row_text(f, split, TW_LABEL_ROUTES, row);
    if (!route.data)
        rid = tw_row_text(f, split, TW_LABEL_RIDS, row);
    tw_peer *detokenizer = tw_detokenizer_of(tw_routing_of(f), rid, route);
    if (!detokenizer)
        tw_error_set(reason, TW_ERR_MALFORMED, 0, NO_KEY);
    return detokenizer;
}

static bool send_to_all(tw_routed_frame *f)
{
    for (size_t i = 0; i < tw_routing_of(f)->options.target_count; i++)
        tw_routed_send(f, tw_routing_of(f)->targets[i], f->frame);
    return true;
}

static void send_to_one(tw_routed_frame *f)
{
    tw_peer *detokenizer =
        tw_detokenizer_of(tw_routing_of(f), tw_envelope_text(&f->envelope, TW_LABEL_RID),
                          tw_envelope_text(&f->envelope, TW_LABEL_ROUTE));
    if (detokenizer)
        tw_routed_send(f, detokenizer, f->frame);
    else
        tw_routed_refuse(f, &f->envelope, NO_KEY);
}

bool tw_route_to_detokenizers(tw_routed_frame *f)
{
    if (tw_has_rows(f->envelope.info)) {
        tw_split split;
        if (!tw_routed_open_rows(f, &split))
            return false;
        return split.rows == 0 ? send_to_all(f)
                               : tw_routed_scatter(f, &split, detokenizer_of_row, false);
    }

    if (!tw_routed_read(f))
        return false;
    tw_role role = f->envelope.info->role;
    if (role == TW_ROLE_FREEZE_GC || (role == TW_ROLE_CONFIGURE_LOGGING &&
                                      f->stage->protocol.profile.logging_goes_to_every_detokenizer))
        return send_to_all(f);
    send_to_one(f);
    return true;
}
