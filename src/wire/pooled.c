#include "wire/pooled.h"

tw_pooled_copy tw_pooled_begin(tw_span frame, bool stays_pooled, tw_writer *out)
{
    tw_pooled_copy c = {tw_reader_of(frame, out->error), out, .copied = frame.data};
    tw_token token;
    tw_form_head head;
    if (!stays_pooled && tw_peek_head(&c.in, &token, &head) && head.form == TW_FORM_MESSAGE &&
        tw_read_head(&c.in, &token, &head)) {
        tw_write_described_header(out, head.fingerprint, head.layout, head.count);
        tw_set_frame_flags(out, head.flags & ~(unsigned)TW_FLAG_POOLED);
        c.copied = c.in.pos;
    }
    return c;
}

bool tw_pooled_next(tw_pooled_copy *c, tw_slot_part *part)
{
    tw_token token;
    tw_form_head head;
    c->shape = c->in.pos;
    while (c->out->error->status == TW_OK && tw_reader_left(&c->in) > 0) {
        c->form = c->in.pos;
        if (!tw_read_head(&c->in, &token, &head))
            break;
        if (head.form == TW_FORM_POOLED)
            return tw_read_slot_part(&c->in, part);
        if (token.family == TW_ARRAY)
            c->shape = c->form;
    }
    return false;
}

/* Copies the input up to `end`, and goes on after the form. */
static void copy_until(tw_pooled_copy *c, const uint8_t *end)
{
    tw_write_raw(c->out, (tw_span){c->copied, (size_t)(end - c->copied)});
    c->copied = c->in.pos;
}

void tw_pooled_replace(tw_pooled_copy *c, tw_slot_part part)
{
    copy_until(c, c->form);
    tw_write_slot_part(c->out, part);
}

/* msgpack has no padding, but it has several encodings of each length and number. Three of those
 * before a buffer's data can each take a longer one, by 1, 2 and 4 bytes, and so add 0 to 7. */

static bool can_be_padded(const tw_pooled_copy *c, tw_buffer *buffer)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader r = tw_reader_of((tw_span){c->shape, (size_t)(c->form - c->shape)}, &ignored);
    return tw_read_shape_and_dtype(&r, buffer) && tw_reader_left(&r) == 0 && buffer->ndim > 0 &&
           buffer->shape[0] <= UINT32_MAX && buffer->dtype.size <= UINT8_MAX;
}

static void write_padded(tw_writer *w, const tw_buffer *buffer, size_t padding)
{
    if (!tw_reserve(w, TW_MAX_HEAD * (buffer->ndim + 2)))
        return;
    w->pos = padding & 2 ? tw_pack_head(w->pos, TW_MP_ARRAY32, 4, buffer->ndim)
                         : tw_pack_head(w->pos, TW_MP_ARRAY16, 2, buffer->ndim);
    w->pos = padding & 4 ? tw_pack_head(w->pos, TW_MP_UINT64, 8, buffer->shape[0])
                         : tw_pack_head(w->pos, TW_MP_UINT32, 4, buffer->shape[0]);
    for (size_t i = 1; i < buffer->ndim; i++)
        w->pos = tw_pack_uint(w->pos, buffer->shape[i]);
    w->pos = padding & 1 ? tw_pack_head(w->pos, TW_MP_STR16, 2, buffer->dtype.size)
                         : tw_pack_head(w->pos, TW_MP_STR8, 1, buffer->dtype.size);
    tw_write_raw(w, buffer->dtype);
}

static void write_aligned(tw_writer *w, const tw_buffer *buffer, size_t size)
{
    const size_t start = tw_writer_size(w);
    write_padded(w, buffer, 0);
    tw_write_length(w, TW_BIN, size);
    const size_t excess = tw_writer_size(w) % TW_BUFFER_ALIGNMENT;
    if (excess > 0 && w->error->status == TW_OK) {
        w->pos = w->start + start;
        write_padded(w, buffer, TW_BUFFER_ALIGNMENT - excess);
        tw_write_length(w, TW_BIN, size);
    }
}

uint8_t *tw_pooled_make_room(tw_pooled_copy *c, size_t size)
{
    tw_writer *w = c->out;
    tw_buffer buffer;
    if (size >= TW_LARGE_BUFFER && can_be_padded(c, &buffer)) {
        copy_until(c, c->shape);
        write_aligned(w, &buffer, size);
    } else {
        copy_until(c, c->form);
        tw_write_length(w, TW_BIN, size);
    }
    if (!tw_reserve(w, size) || w->error->status != TW_OK)
        return NULL;
    w->pos += size;
    return w->pos - size;
}

bool tw_pooled_finish(tw_pooled_copy *c)
{
    copy_until(c, c->in.end);
    return tw_writer_finish(c->out);
}
