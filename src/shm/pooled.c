#include "shm/pooled.h"

/* The slot goes back even if the writer has failed: nobody else will claim it. */
static void copy_slot(tw_senders *senders, const tw_slot_ref *ref, bool takes, tw_writer *w)
{
    tw_attachment *pool = tw_senders_find(senders, ref, w->error);
    if (!pool)
        return;
    const void *data =
        takes ? tw_slot_claim(pool, ref, w->error) : tw_slot_peek(pool, ref, w->error);
    if (data)
        tw_write_bin(w, (tw_span){data, ref->size});
    if (data && takes)
        tw_slot_release(pool, ref);
}

static void copy_frame(tw_senders *senders, tw_span frame, bool takes_slots, tw_writer *w)
{
    tw_reader r = tw_reader_of(frame, w->error);
    const uint8_t *copied = r.pos;
    tw_token token;
    tw_form_head head;
    if (tw_peek_head(&r, &token, &head) && head.form == TW_FORM_MESSAGE &&
        tw_read_head(&r, &token, &head)) {
        tw_write_described_header(w, head.fingerprint, head.layout, head.count);
        tw_set_frame_flags(w, head.flags & ~(unsigned)TW_FLAG_POOLED);
        copied = r.pos;
    }
    tw_slot_ref ref;
    for (const uint8_t *at; (at = tw_find_form(&r, TW_FORM_POOLED));) {
        if (!tw_read_slot_ref(&r, &ref))
            return;
        tw_write_raw(w, (tw_span){copied, (size_t)(at - copied)});
        copy_slot(senders, &ref, takes_slots, w);
        copied = r.pos;
    }
    tw_write_raw(w, (tw_span){copied, (size_t)(r.end - copied)});
}

bool tw_inline_slots(tw_senders *senders, tw_span frame, tw_writer *w)
{
    copy_frame(senders, frame, true, w);
    return tw_writer_finish(w);
}

void tw_release_slots_in(tw_senders *senders, tw_span values)
{
    /* A writer that has failed writes nothing. */
    tw_error failed = {.status = TW_ERR_LIMIT};
    tw_writer nowhere = tw_writer_on_heap(0, &failed);
    copy_frame(senders, values, true, &nowhere);
}

void tw_release_slots(tw_senders *senders, tw_span frame)
{
    if (tw_has_pooled(frame))
        tw_release_slots_in(senders, frame);
}

static void copy_once(tw_span frame, bool takes_slots, tw_writer *w)
{
    tw_senders senders = {0};
    copy_frame(&senders, frame, takes_slots, w);
    tw_senders_reset(&senders);
}

void tw_inline_pooled(tw_span frame, tw_writer *w)
{
    copy_once(frame, true, w);
}

void tw_copy_pooled(tw_span frame, tw_writer *w)
{
    copy_once(frame, false, w);
}
