#include "text/pending.h"

/* 0 for a byte that starts no character. */
static size_t size_of_character(uint8_t first)
{
    return first < 0x80   ? 1
           : first < 0xc2 ? 0
           : first < 0xe0 ? 2
           : first < 0xf0 ? 3
           : first < 0xf5 ? 4
                          : 0;
}

/* The second byte rules out overlong forms, surrogates, and what lies past U+10FFFF. */
static bool continues(const uint8_t *start, size_t size, uint8_t byte)
{
    const uint8_t first = size == 1 ? *start : 0;
    const uint8_t least = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    const uint8_t most = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
    return byte >= least && byte <= most;
}

static void add_replacements(tw_pending *p, size_t count)
{
    while (count-- > 0)
        tw_write_raw(&p->bytes, tw_span_of(TW_REPLACEMENT));
}

static void forget_run(tw_pending *p)
{
    p->run = p->owed_for_last_chunk = p->owed_for_this_chunk = 0;
}

/* Replaces the partial character, or the run that it is in. */
static void spoil(tw_pending *p)
{
    const size_t owed = p->owed_for_last_chunk + p->owed_for_this_chunk;
    p->bytes.pos -= p->has_runs ? p->run : p->partial;
    add_replacements(p, p->has_runs ? p->run + owed - p->borrowed : !p->borrowed);
    forget_run(p);
    p->partial = p->borrowed = 0;
    p->is_spoilt = p->has_runs;
}

static void complete_character(tw_pending *p)
{
    if (p->borrowed)
        p->bytes.pos -= p->partial;
    if (p->borrowed && p->has_runs) {
        p->run = 0;
        p->owed_for_this_chunk = (size_t)(p->partial - p->borrowed);
    }
    p->partial = p->borrowed = 0;
}

static void add_byte(tw_pending *p, uint8_t byte)
{
    if (p->partial > 0 && !continues(p->bytes.pos - p->partial, p->partial, byte))
        spoil(p);
    if (p->is_spoilt) {
        add_replacements(p, 1);
        return;
    }
    if (!tw_reserve(&p->bytes, 1))
        return;
    *p->bytes.pos++ = byte;
    p->run += p->has_runs;
    const size_t size = size_of_character(*(p->bytes.pos - ++p->partial));
    if (size == 0)
        spoil(p);
    else if (size == p->partial)
        complete_character(p);
}

void tw_pending_close(tw_pending *p)
{
    if (p->partial > 0)
        spoil(p);
    forget_run(p);
    p->is_spoilt = false;
}

void tw_pending_add(tw_pending *p, const tw_piece *piece)
{
    if (piece->kind == TW_PIECE_TEXT) {
        tw_pending_close(p);
        tw_write_raw(&p->bytes, (tw_span){piece->data, piece->size});
        return;
    }
    p->owed_for_this_chunk += p->has_runs && piece->size == 0; /* a space that the opening lost */
    for (size_t i = 0; i < piece->size; i++)
        add_byte(p, piece->data[i]);
}

void tw_pending_remove(tw_pending *p, size_t size, bool ends_chunk)
{
    const size_t total = tw_writer_size(&p->bytes);
    for (size_t i = total - p->run; i < size; i++) {
        p->owed_for_this_chunk += tw_is_continuation(p->bytes.start[i]);
        p->run--;
    }
    if (ends_chunk) {
        p->owed_for_last_chunk = p->owed_for_this_chunk;
        p->owed_for_this_chunk = 0;
    }
    if (size > 0) {
        memmove(p->bytes.start, p->bytes.start + size, total - size);
        p->bytes.pos -= size;
    }
}

void tw_pending_end_prompt(tw_pending *p)
{
    tw_pending_remove(p, tw_writer_size(&p->bytes) - p->partial, true);
    p->borrowed = p->partial;
    if (p->partial > 0) /* the prompt's own text has a U+FFFD for each byte of the run */
        p->owed_for_last_chunk = 0;
}
