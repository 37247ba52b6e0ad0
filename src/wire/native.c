#include "wire/native.h"

#include <stdlib.h>

enum {
    MARKER_SIZE = 3,     /* fixext1, type, form */
    FLAGS_AT = 3,        /* within the header */
    SHARE_HEAD_SIZE = 9, /* array head, marker, and the id as a uint32 */
    MOST_WRAPPERS = 2,   /* an `any` form around a `shared` form */
};

static const struct {
    size_t least, most;
} item_counts[] = {
    [TW_FORM_ANY] = {1, 1},        [TW_FORM_TUPLE] = {0, SIZE_MAX},
    [TW_FORM_SET] = {0, SIZE_MAX}, [TW_FORM_FROZENSET] = {0, SIZE_MAX},
    [TW_FORM_BIGINT] = {1, 1},     [TW_FORM_TEXT] = {1, 1},
    [TW_FORM_BYTEARRAY] = {1, 1},  [TW_FORM_ARRAY] = {2, 2},
    [TW_FORM_TENSOR] = {3, 4},     [TW_FORM_NDARRAY] = {3, 3},
    [TW_FORM_OBJECT] = {2, 2},     [TW_FORM_TABLE] = {2, SIZE_MAX},
    [TW_FORM_SHARED] = {2, 2},     [TW_FORM_REF] = {1, 1},
    [TW_FORM_PICKLE] = {1, 1},     [TW_FORM_POOLED] = {3, 3},
};

static bool read_header(tw_reader *r, tw_form_head *head)
{
    uint64_t type, word;
    if (!tw_read_big_endian(r, 2, &type) || !tw_read_big_endian(r, 8, &word))
        return false;
    unsigned version = (unsigned)(word >> 56);
    head->form = TW_FORM_MESSAGE;
    head->flags = (unsigned)(word >> 48) & UINT8_MAX;
    head->fingerprint = word & TW_FINGERPRINT_MASK;

    if (version != TW_NATIVE_VERSION)
        return TW_READER_FAIL(r, TW_ERR_UNSUPPORTED,
                              "the frame has format version %u, and this tokenwire reads %d",
                              version, TW_NATIVE_VERSION);
    if (head->flags & TW_FLAG_LAYOUT && head->count > 0) {
        tw_token layout;
        if (!tw_expect(r, TW_BIN, "a layout", &layout))
            return false;
        head->layout = layout.bytes;
        head->flags &= ~(unsigned)TW_FLAG_LAYOUT;
        head->count--;
    }
    if (head->flags & ~(unsigned)(TW_FLAG_SHARED | TW_FLAG_POOLED))
        return TW_READER_FAIL(r, TW_ERR_UNSUPPORTED, "unknown frame flags 0x%02x", head->flags);
    if (head->count == 0 || (head->fingerprint == 0 && head->count > 1))
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "this header cannot have %zu items after it",
                              head->count);
    return true;
}

bool tw_read_form(tw_reader *r, size_t count, tw_form_head *head)
{
    *head = (tw_form_head){.count = count - 1};
    if (r->pos[0] == TW_MP_FIXEXT8)
        return read_header(r, head);

    tw_span marker;
    if (!tw_read_bytes(r, MARKER_SIZE, &marker))
        return false;
    unsigned form = marker.data[2];
    if (form == TW_FORM_NONE || form >= TW_COUNT(item_counts))
        return TW_READER_FAIL(r, TW_ERR_UNSUPPORTED,
                              "unknown form %u: the sender may have a newer tokenwire", form);
    if (head->count < item_counts[form].least || head->count > item_counts[form].most)
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "form %u cannot have %zu items", form,
                              head->count);
    head->form = (tw_form)form;
    return true;
}

/* Not inlined, which keeps its tw_error out of the stack frames that recurse. */
TW_NOINLINE bool tw_peek_head(const tw_reader *r, tw_token *token, tw_form_head *head)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader ahead = *r;
    ahead.error = &ignored;
    return tw_read_head(&ahead, token, head);
}

TW_NOINLINE tw_reader tw_past_wrappers(const tw_reader *r)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader ahead = *r, inside = *r;
    ahead.error = &ignored;
    tw_token token;
    tw_form_head head;
    for (int i = 0; i < MOST_WRAPPERS && tw_read_head(&ahead, &token, &head); i++) {
        if (head.form != TW_FORM_ANY && !(head.form == TW_FORM_SHARED && tw_read(&ahead, &token)))
            break;
        inside.pos = ahead.pos;
    }
    return inside;
}

bool tw_at_map(const tw_reader *r)
{
    if (r->pos < r->end && *r->pos >= TW_MP_FIXMAP && *r->pos < TW_MP_FIXARRAY) /* the usual case */
        return true;
    const tw_reader inside = tw_past_wrappers(r);
    tw_token token;
    tw_form_head head;
    return tw_peek_head(&inside, &token, &head) && token.family == TW_MAP;
}

const uint8_t *tw_find_form(tw_reader *r, tw_form form)
{
    tw_token token;
    tw_form_head head;
    for (const uint8_t *at = r->pos; at < r->end && tw_read_head(r, &token, &head); at = r->pos) {
        if (head.form == form)
            return at;
    }
    return NULL;
}

unsigned tw_frame_flags(tw_span frame)
{
    const tw_reader r = tw_reader_of(frame, NULL);
    tw_token token;
    tw_form_head head;
    return tw_peek_head(&r, &token, &head) && head.form == TW_FORM_MESSAGE ? head.flags : 0;
}

tw_span tw_frame_layout(tw_span frame)
{
    const tw_reader r = tw_reader_of(frame, NULL);
    tw_token token;
    tw_form_head head;
    bool has_header = tw_peek_head(&r, &token, &head) && head.form == TW_FORM_MESSAGE;
    return has_header ? head.layout : (tw_span){0};
}

static uint8_t *pack_marker(uint8_t *p, tw_form form)
{
    return tw_pack_head(p, TW_MP_FIXEXT1, 2, TW_NATIVE_EXT << 8 | (unsigned)form);
}

void tw_write_form(tw_writer *w, tw_form form, size_t count)
{
    tw_write_length(w, TW_ARRAY, 1 + count);
    if (tw_reserve(w, MARKER_SIZE))
        w->pos = pack_marker(w->pos, form);
}

void tw_write_token(tw_writer *w, const tw_token *token)
{
    if (token->family == TW_NIL)
        tw_write_nil(w);
    else if (token->family == TW_BOOL)
        tw_write_bool(w, token->boolean);
    else if (token->family == TW_INT && token->negative)
        tw_write_int(w, token->i);
    else if (token->family == TW_INT)
        tw_write_uint(w, token->u);
    else if (token->family == TW_FLOAT)
        tw_write_float(w, token->real);
    else if (token->family == TW_STR)
        tw_write_str(w, token->bytes);
    else
        tw_write_bin(w, token->bytes);
}

void tw_write_bytes_form(tw_writer *w, tw_form form, tw_span bytes)
{
    tw_write_form(w, form, 1);
    tw_write_bin(w, bytes);
}

void tw_write_bigint(tw_writer *w, tw_span number)
{
    const size_t word = sizeof(uint64_t);
    const uint8_t *bytes = number.data, sign = bytes[number.size - 1] & 0x80 ? 0xff : 0;
    while (number.size > word && bytes[number.size - 1] == sign &&
           (bytes[number.size - 2] & 0x80) == (sign & 0x80))
        number.size--;
    uint64_t low;
    memcpy(&low, bytes, word);
    if (number.size == word)
        tw_write_int(w, (int64_t)low);
    else if (number.size == word + 1 && bytes[word] == 0)
        tw_write_uint(w, low);
    else
        tw_write_bytes_form(w, TW_FORM_BIGINT, number);
}

void tw_write_object(tw_writer *w, tw_span class_name)
{
    tw_write_form(w, TW_FORM_OBJECT, 2);
    tw_write_str(w, class_name);
}

static uint8_t *pack_header(uint8_t *p, unsigned flags, uint64_t fingerprint)
{
    return tw_pack_head(tw_pack_byte(p, TW_MP_FIXEXT8), TW_NATIVE_EXT, 8,
                        (uint64_t)TW_NATIVE_VERSION << 56 | (uint64_t)flags << 48 | fingerprint);
}

void tw_write_header(tw_writer *w, uint64_t fingerprint, size_t count)
{
    tw_write_described_header(w, fingerprint, (tw_span){0}, count);
}

void tw_write_described_header(tw_writer *w, uint64_t fingerprint, tw_span layout, size_t count)
{
    const bool described = layout.size > 0;
    tw_write_length(w, TW_ARRAY, 1 + described + count);
    if (tw_reserve(w, TW_HEADER_SIZE))
        w->pos = pack_header(w->pos, described ? TW_FLAG_LAYOUT : 0, fingerprint);
    if (described)
        tw_write_bin(w, layout);
}

void tw_add_to_layout(tw_writer *w, tw_span entries)
{
    if (entries.size == 0 || w->error->status != TW_OK)
        return;
    tw_reader r = tw_reader_of(tw_written(w), w->error);
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(&r, &token, &head) || head.form != TW_FORM_MESSAGE)
        return;
    uint8_t heads[TW_HEADER_SIZE + 2 * TW_MAX_HEAD], *p = heads;
    p = tw_pack_length(p, TW_ARRAY, (uint32_t)head.count + 2);
    p = pack_header(p, head.flags | TW_FLAG_LAYOUT, head.fingerprint);
    p = tw_pack_length(p, TW_BIN, (uint32_t)(head.layout.size + entries.size));

    /* The new entries go first, so that the old ones move with the rest. */
    const size_t kept = tw_reader_offset(&r) - head.layout.size, size = (size_t)(p - heads);
    if (!tw_reserve(w, size + entries.size - kept))
        return;
    memmove(w->start + size + entries.size, w->start + kept, tw_writer_size(w) - kept);
    memcpy(w->start, heads, size);
    memcpy(w->start + size, entries.data, entries.size);
    w->pos += size + entries.size - kept;
}

void tw_set_frame_flags(tw_writer *w, unsigned flags)
{
    if (w->error->status != TW_OK)
        return;
    size_t array_head = w->start[0] == TW_MP_ARRAY32 ? 5 : w->start[0] == TW_MP_ARRAY16 ? 3 : 1;
    w->start[array_head + FLAGS_AT] |= (uint8_t)flags;
}

static int by_offset(const void *a, const void *b)
{
    size_t left = ((const tw_share *)a)->offset, right = ((const tw_share *)b)->offset;
    return (left > right) - (left < right);
}

static size_t growth_of(const tw_share *share)
{
    return SHARE_HEAD_SIZE + (share->form ? MARKER_SIZE : 0);
}

void tw_insert_shares(tw_writer *w, tw_share *shares, size_t count)
{
    size_t shift = 0;
    for (size_t i = 0; i < count; i++)
        shift += growth_of(&shares[i]);
    if (count == 0 || !tw_reserve(w, shift))
        return;
    qsort(shares, count, sizeof *shares, by_offset);

    size_t unmoved = tw_writer_size(w);
    w->pos += shift;
    for (size_t i = count; i > 0; i--) {
        const tw_share *share = &shares[i - 1];
        uint8_t *value = w->start + share->offset;
        const uint8_t array_head = *value; /* of a buffer, whose few items take one byte to count */
        memmove(value + shift, value, unmoved - share->offset);
        unmoved = share->offset;
        shift -= growth_of(share);

        uint8_t *p = tw_pack_length(value + shift, TW_ARRAY, 3);
        p = tw_pack_head(pack_marker(p, TW_FORM_SHARED), TW_MP_UINT32, 4, share->id);
        if (share->form)
            pack_marker(tw_pack_byte(p, array_head + 1U), share->form);
    }
    tw_set_frame_flags(w, TW_FLAG_SHARED);
}
