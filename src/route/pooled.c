#include "route/pooled.h"

#include <stdlib.h>

typedef struct tw_sender {
    struct tw_sender *next;
    uint64_t token;
    tw_attachment *attachment;
} sender;

static void remove_at(sender **link)
{
    sender *gone = *link;
    *link = gone->next;
    tw_detach(gone->attachment);
    free(gone);
}

void tw_senders_reset(tw_senders *senders)
{
    while (senders->first)
        remove_at(&senders->first);
}

static tw_attachment *attachment_for(tw_senders *senders, const tw_slot_ref *ref, tw_error *error)
{
    for (sender **link = &senders->first; *link;) {
        if ((*link)->token == ref->token)
            return (*link)->attachment;
        if (tw_sender_is_alive((*link)->attachment))
            link = &(*link)->next;
        else
            remove_at(link);
    }
    tw_attachment *attachment = tw_attach(ref, error);
    sender *added = attachment ? malloc(sizeof *added) : NULL;
    if (!added) {
        tw_error_set(error, TW_ERR_MEMORY, 0, "no memory to attach to a pool");
        tw_detach(attachment);
        return NULL;
    }
    *added = (sender){senders->first, ref->token, attachment};
    senders->first = added;
    return attachment;
}

/* Claims a slot, writes its bytes if there is a writer, and gives it back. */
static bool use_up(tw_senders *senders, const tw_slot_ref *ref, tw_writer *w, tw_error *error)
{
    tw_attachment *attachment = attachment_for(senders, ref, error);
    const uint8_t *data = attachment ? tw_slot_claim(attachment, ref, error) : NULL;
    if (!data)
        return false;
    if (w)
        tw_write_bin(w, (tw_span){data, ref->size});
    tw_slot_release(attachment, ref);
    return true;
}

bool tw_frame_has_slots(tw_span frame)
{
    tw_reader r = tw_reader_of(frame, NULL);
    tw_token token;
    tw_form_head head;
    return tw_peek_head(&r, &token, &head) && head.form == TW_FORM_MESSAGE &&
           head.flags & TW_FLAG_POOLED;
}

bool tw_inline_slots(tw_senders *senders, tw_span frame, tw_writer *w)
{
    tw_reader r = tw_reader_of(frame, w->error);
    tw_token token;
    tw_form_head head = {0};
    if (!tw_read_head(&r, &token, &head))
        return false;
    tw_write_header(w, head.fingerprint, head.count);
    tw_set_frame_flags(w, head.flags & ~(unsigned)TW_FLAG_POOLED);

    const uint8_t *uncopied = r.pos;
    while (tw_reader_left(&r) > 0) {
        tw_reader before = r;
        if (!tw_read_head(&r, &token, &head))
            return false;
        if (head.form != TW_FORM_POOLED)
            continue;
        tw_write_raw(w, (tw_span){uncopied, (size_t)(before.pos - uncopied)});
        r = before;
        tw_slot_ref ref;
        if (!tw_next_slot_ref(&r, &ref) || !use_up(senders, &ref, w, w->error))
            return false;
        uncopied = r.pos;
    }
    tw_write_raw(w, (tw_span){uncopied, (size_t)(r.pos - uncopied)});
    return tw_writer_finish(w);
}

void tw_release_slots(tw_senders *senders, tw_span frame)
{
    if (!tw_frame_has_slots(frame))
        return;
    tw_error ignored = {0};
    tw_reader r = tw_reader_of(frame, &ignored);
    for (tw_slot_ref ref; tw_next_slot_ref(&r, &ref);)
        use_up(senders, &ref, NULL, &ignored);
}
