/* A text stream that lies in memory of the caller's, and its fast path. */
#ifndef TW_TEXT_STREAM_H
#define TW_TEXT_STREAM_H

#include "text/clean_up.h"
#include "text/pending.h"

enum {
    TW_MAX_WAIT = 16, /* steps for which whole characters are held back */
};

struct tw_text_stream {
    tw_pending pending;
    tw_clean_up clean_up;
    bool skips_special;
    bool has_opened; /* a token has come that was not left out */
    unsigned waited; /* steps since the pending text last ended in a good character */

    /* What the fast path reads. */
    bool is_clear; /* a short piece would go out as it is */
    const tw_vocabulary *vocabulary;
    tw_writer text; /* all that it has returned */
};

/* As tw_text_stream_create. Reset the stream either way. */
bool tw_text_stream_init(tw_text_stream *s, const tw_vocabulary *vocabulary, const int64_t *context,
                         size_t count, bool skips_special, tw_error *error);

void tw_text_stream_reset(tw_text_stream *s);

/* Does tw_text_stream_step for one token that is a short piece, and returns that. For any other
 * step it does nothing, and returns NULL. */
TW_INLINE const tw_short_piece *tw_text_stream_try(tw_text_stream *s, int64_t id)
{
    if (!s->is_clear || (uint64_t)id >= s->vocabulary->count)
        return NULL;
    const tw_short_piece *piece = &s->vocabulary->short_pieces[id];
    if (piece->size == 0 || (size_t)(s->text.end - s->text.pos) < sizeof *piece)
        return NULL;
    memcpy(s->text.pos, piece, sizeof *piece);
    s->text.pos += piece->size;
    return piece;
}

#endif
