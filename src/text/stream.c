#include "text/stream.h"

#include <stdlib.h>

#define NO_LIMIT (SIZE_MAX / 2)

enum {
    MAX_CONTINUATIONS = 3, /* in one character */
};

/* NULL for a token that is left out, and which its neighbours therefore do not notice. */
static const tw_piece *piece_of(const tw_text_stream *s, int64_t id)
{
    const tw_vocabulary *v = s->vocabulary;
    if ((uint64_t)id >= v->count)
        return NULL;
    const tw_piece *piece = s->has_opened ? &v->pieces[id] : &v->opening_pieces[id];
    return piece->kind == TW_PIECE_ABSENT || (piece->special && s->skips_special) ? NULL : piece;
}

static void add_tokens(tw_text_stream *s, const int64_t *ids, size_t count, tw_error *error)
{
    s->text.error = s->pending.bytes.error = error;
    for (size_t i = 0; i < count; i++) {
        const tw_piece *piece = piece_of(s, ids[i]);
        if (piece) {
            tw_pending_add(&s->pending, piece);
            s->has_opened = true;
        }
    }
}

static void note_if_clear(tw_text_stream *s)
{
    s->is_clear = s->has_opened && s->waited == 0 && !s->vocabulary->decoding.cleans_up_spaces &&
                  tw_pending_is_clear(&s->pending);
}

/* The end of a prompt may be cut out of the middle of a character. That is no bad byte. */
static size_t count_cut_off(const tw_text_stream *s, const int64_t *context, size_t count)
{
    for (size_t i = 0;; i++) {
        const tw_piece *piece = i < count && i < MAX_CONTINUATIONS ? piece_of(s, context[i]) : NULL;
        if (!piece || piece->size != 1 || !tw_is_continuation(*piece->data))
            return i;
    }
}

bool tw_text_stream_init(tw_text_stream *s, const tw_vocabulary *vocabulary, const int64_t *context,
                         size_t count, bool skips_special, tw_error *error)
{
    *s = (tw_text_stream){
        .pending = {.bytes = tw_writer_on_heap(NO_LIMIT, error),
                    .has_runs = vocabulary->decoding.spelling == TW_SPELLING_BYTE_FALLBACK},
        .skips_special = skips_special,
        .vocabulary = vocabulary,
        .text = tw_writer_on_heap(NO_LIMIT, error),
    };
    const size_t cut_off = count_cut_off(s, context, count);
    s->has_opened = cut_off > 0;
    if (cut_off < count)
        add_tokens(s, context + cut_off, count - cut_off, error);
    tw_pending_end_prompt(&s->pending);
    note_if_clear(s);
    return tw_reserve(&s->text, sizeof(tw_short_piece)) && error->status == TW_OK;
}

void tw_text_stream_reset(tw_text_stream *s)
{
    free(s->pending.bytes.start);
    free(s->text.start);
}

tw_text_stream *tw_text_stream_create(const tw_vocabulary *vocabulary, const int64_t *context,
                                      size_t count, bool skips_special, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    tw_text_stream *s = malloc(sizeof *s);
    if (s && tw_text_stream_init(s, vocabulary, context, count, skips_special, error))
        return s;
    (void)TW_NO_MEMORY(error);
    tw_text_stream_free(s);
    return NULL;
}

void tw_text_stream_free(tw_text_stream *stream)
{
    if (stream)
        tw_text_stream_reset(stream);
    free(stream);
}

/* When text goes out */

static bool ends_in_ideograph(tw_span text)
{
    static const uint32_t blocks[][2] = {
        {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
        {0x20000, 0x2a6df}, {0x2a700, 0x2ceaf}, {0x2f800, 0x2fa1f},
    };
    size_t size = 1;
    while (size < text.size && tw_is_continuation(text.data[text.size - size]))
        size++;
    if (size < 3)
        return false;
    const uint8_t *character = text.data + text.size - size;
    uint32_t code = *character & (0x7fU >> size);
    for (size_t i = 1; i < size; i++)
        code = code << 6 | (character[i] & 0x3fU);
    for (size_t i = 0; i < TW_COUNT(blocks); i++) {
        if (code >= blocks[i][0] && code <= blocks[i][1])
            return true;
    }
    return false;
}

/* Of a text that would now end in U+FFFD: the bytes up to the end of its last whole word. */
static size_t size_of_words(const tw_pending *p)
{
    const bool is_in_run = p->has_runs && p->partial > 0;
    const size_t doubtful = is_in_run ? p->run : p->partial > 0 ? p->partial : TW_REPLACEMENT_SIZE;
    const tw_span text = {p->bytes.start, tw_writer_size(&p->bytes) - doubtful};
    if ((!is_in_run || p->run == 1) && ends_in_ideograph(text))
        return text.size;
    const uint8_t *space = memrchr(text.data, ' ', text.size);
    return space ? (size_t)(space + 1 - text.data) : 0;
}

static void give_out(tw_text_stream *s, size_t size, bool ends_chunk)
{
    const tw_span text = {s->pending.bytes.start, size};
    if (s->vocabulary->decoding.cleans_up_spaces)
        tw_clean_up_write(&s->clean_up, text, &s->text);
    else
        tw_write_raw(&s->text, text);
    tw_pending_remove(&s->pending, size, ends_chunk);
}

static void give_out_what_is_due(tw_text_stream *s)
{
    const tw_span pending = tw_written(&s->pending.bytes);
    if (pending.size == 0)
        return;
    if (s->pending.partial == 0 && !tw_ends_in_replacement(pending)) {
        s->waited = 0;
        give_out(s, pending.size, true);
    } else if (s->waited < TW_MAX_WAIT) {
        s->waited++;
        give_out(s, size_of_words(&s->pending), false);
    } else {
        give_out(s, pending.size - s->pending.partial, true);
    }
}

static tw_text text_between(const tw_text_stream *s, size_t start, size_t end)
{
    const bool has_any = end > start && s->text.error->status == TW_OK;
    return (tw_text){(const char *)s->text.start + start, has_any ? end - start : 0};
}

tw_text tw_text_stream_step(tw_text_stream *s, const int64_t *ids, size_t count, tw_error *error)
{
    if (error->status != TW_OK)
        return (tw_text){"", 0};
    const tw_short_piece *piece = count == 1 ? tw_text_stream_try(s, *ids) : NULL;
    if (piece)
        return (tw_text){(const char *)piece->text, piece->size};

    const size_t start = tw_writer_size(&s->text);
    add_tokens(s, ids, count, error);
    give_out_what_is_due(s);
    note_if_clear(s);
    return text_between(s, start, tw_writer_size(&s->text));
}

tw_text tw_text_stream_finish(tw_text_stream *s, const int64_t *ids, size_t count, tw_stop stop,
                              tw_error *error)
{
    if (error->status != TW_OK)
        return (tw_text){"", 0};
    const size_t start = tw_writer_size(&s->text);
    add_tokens(s, ids, count, error);
    tw_pending_close(&s->pending);
    give_out(s, tw_writer_size(&s->pending.bytes), true);
    tw_clean_up_finish(&s->clean_up, &s->text);

    const tw_span all = tw_written(&s->text);
    const uint8_t *found =
        stop.text.data ? memmem(all.data, all.size, stop.text.data, stop.text.size) : NULL;
    return text_between(s, start,
                        found ? (size_t)(found - all.data) + (stop.is_kept ? stop.text.size : 0)
                              : all.size);
}
