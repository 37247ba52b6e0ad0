/* From the schedulers to the detokenizers. A detokenizer keeps state for each request, so all the
 * outputs of one request go to the same one. */
#include "router/routed_frame.h"

/* Newer releases go by the id, since only some of a request's outputs carry its route. */
static bool goes_by_route(const tw_router *router)
{
    return router->protocol.release < TW_RELEASE_1_0;
}

static tw_outlet *detokenizer_of(tw_router *router, tw_span key, tw_error *reason)
{
    if (key.data)
        return router
            ->targets[tw_crc32(&router->crc32, key) % (uint32_t)router->options.target_count];
    tw_error_set(reason, TW_ERR_MALFORMED, 0, "it has no request id");
    return NULL;
}

static tw_outlet *detokenizer_of_row(tw_router *router, const tw_meaning *meaning,
                                     const tw_split *split, size_t row, tw_error *reason)
{
    tw_span key = {0};
    if (goes_by_route(router))
        key = tw_split_text(split, meaning->field[TW_LABEL_ROUTES], row);
    if (!key.data)
        key = tw_split_text(split, meaning->field[TW_LABEL_RIDS], row);
    return detokenizer_of(router, key, reason);
}

static bool send_to_all(tw_passage *p)
{
    if (!tw_passage_inline(p))
        return false;
    for (size_t i = 0; i < p->router->options.target_count; i++)
        tw_outlet_send(&p->router->outlets, p->router->targets[i], p->frame);
    return true;
}

static void send_to_one(tw_passage *p)
{
    tw_router *router = p->router;
    tw_span key = {0};
    if (goes_by_route(router))
        key = tw_envelope_text(&p->envelope, TW_LABEL_ROUTE);
    if (!key.data)
        key = tw_envelope_text(&p->envelope, TW_LABEL_RID);
    tw_outlet *detokenizer = detokenizer_of(router, key, &p->error);
    if (detokenizer) {
        tw_outlet_send(&router->outlets, detokenizer, p->frame);
    } else {
        tw_note_unrouted(router, p->envelope.meaning, key, p->error.message);
        tw_release_slots(&router->outlets.senders, p->frame);
    }
}

bool tw_route_detokenizers(tw_passage *p)
{
    if (tw_has_rows(p->envelope.meaning)) {
        tw_split split;
        if (!tw_passage_open_rows(p, &split))
            return false;
        return split.rows == 0 ? send_to_all(p)
                               : tw_passage_scatter(p, &split, detokenizer_of_row, false);
    }

    if (!tw_passage_read(p))
        return false;
    tw_role role = p->envelope.meaning->role;
    if (role == TW_ROLE_FREEZE_GC ||
        (role == TW_ROLE_CONFIGURE_LOGGING && p->router->protocol.release >= TW_RELEASE_1_0))
        return send_to_all(p);
    send_to_one(p);
    return true;
}
