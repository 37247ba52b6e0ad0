#include "wire/copy.h"

static void write_head(const tw_item *item, tw_writer *w)
{
    if (item->head.data) {
        tw_write_raw(w, item->head);
    } else if (item->form == TW_FORM_OBJECT) {
        tw_write_object(w, item->name);
    } else {
        tw_write_length(w, item->token.family, item->inside.left >> (item->token.family == TW_MAP));
    }
}

/* Opens a `shared` form the first time, and is false if a `ref` says it all. */
static bool share(const tw_index *index, tw_shared *shared, tw_writer *w)
{
    bool is_first = shared->excerpt != index->excerpt;
    shared->excerpt = index->excerpt;
    tw_write_form(w, is_first ? TW_FORM_SHARED : TW_FORM_REF, is_first ? 2 : 1);
    tw_write_uint(w, shared->id);
    tw_set_frame_flags(w, TW_FLAG_SHARED);
    return is_first;
}

static bool copy(tw_wire_cursor *c, tw_writer *w, bool to_excerpt)
{
    tw_item item;
    if (!tw_enter(c, &item))
        return false;
    if (to_excerpt && item.shared) {
        if (!share(c->index, item.shared, w))
            return tw_leave(c, &item);
    } else if (item.undeclared && !c->undeclared && item.token.family != TW_NIL &&
               (item.form == TW_FORM_NONE || item.form == TW_FORM_TABLE)) {
        tw_write_form(w, TW_FORM_ANY, 1);
    }
    if (to_excerpt && item.form == TW_FORM_POOLED)
        tw_set_frame_flags(w, TW_FLAG_POOLED);

    write_head(&item, w);
    while (item.inside.left > 0) {
        if (!copy(&item.inside, w, to_excerpt))
            return false;
    }
    return w->error->status == TW_OK && tw_leave(c, &item);
}

bool tw_copy_expanded(tw_wire_cursor *c, tw_writer *w)
{
    return copy(c, w, false);
}

bool tw_copy_to_excerpt(tw_wire_cursor *c, tw_writer *w)
{
    return copy(c, w, true);
}

void tw_expand_frame(tw_span frame, tw_limits limits, tw_writer *w)
{
    tw_arena arena = {0};
    tw_index index;
    if (tw_index_frame(&index, frame, limits, &arena, w->error)) {
        tw_wire_cursor c = tw_cursor_at(&index, frame.data, 1, w->error), ahead = c;
        if ((index.shared || tw_measure(&ahead, &index.size)) &&
            tw_check_expansion(index.size, frame.size, w->error) && tw_copy_expanded(&c, w))
            (void)tw_expect_end(&c.in);
    }
    tw_arena_reset(&arena);
}
