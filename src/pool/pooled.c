#include "pool/pooled.h"

#include "pool/attachment.h"

bool tw_has_pooled(tw_span frame)
{
    const tw_reader r = tw_reader_of(frame, NULL);
    tw_token token;
    tw_form_head head;
    return frame.size > 0 && tw_peek_head(&r, &token, &head) && head.form == TW_FORM_MESSAGE &&
           head.flags & TW_FLAG_POOLED;
}

/* The slot goes back even if the writer has failed: nobody else will claim it. */
static void copy_slot(const tw_slot_ref *ref, bool takes, tw_writer *w)
{
    tw_attachment *pool = tw_attach(ref, w->error);
    if (!pool)
        return;
    const void *data =
        takes ? tw_slot_claim(pool, ref, w->error) : tw_slot_peek(pool, ref, w->error);
    if (data)
        tw_write_bin(w, (tw_span){data, ref->size});
    if (data && takes)
        tw_slot_release(pool, ref);
    tw_detach(pool);
}

static void copy_frame(tw_span frame, bool takes_slots, tw_writer *w)
{
    tw_reader r = tw_reader_of(frame, w->error);
    const uint8_t *copied = r.pos;
    tw_token token;
    tw_form_head head;
    for (tw_reader at = r; tw_reader_left(&r) > 0 && tw_read_head(&r, &token, &head); at = r) {
        if (head.form == TW_FORM_MESSAGE && at.pos == frame.data) {
            tw_write_header(w, head.fingerprint, head.count);
            tw_set_frame_flags(w, head.flags & ~(unsigned)TW_FLAG_POOLED);
            copied = r.pos;
        } else if (head.form == TW_FORM_POOLED) {
            tw_write_raw(w, (tw_span){copied, (size_t)(at.pos - copied)});
            tw_slot_ref ref;
            r = at;
            if (!tw_next_slot_ref(&r, &ref))
                return;
            copy_slot(&ref, takes_slots, w);
            copied = r.pos;
        }
    }
    tw_write_raw(w, (tw_span){copied, (size_t)(r.end - copied)});
}

void tw_inline_pooled(tw_span frame, tw_writer *w)
{
    copy_frame(frame, true, w);
}

void tw_copy_pooled(tw_span frame, tw_writer *w)
{
    copy_frame(frame, false, w);
}
