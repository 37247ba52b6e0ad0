/* What each token adds to a text, worked out once from how the vocabulary spells it. */
#ifndef TW_TEXT_VOCABULARY_H
#define TW_TEXT_VOCABULARY_H

#include <tokenwire/text.h>

#include "base/arena.h"

#define TW_REPLACEMENT "\xef\xbf\xbd" /* U+FFFD */

enum {
    TW_REPLACEMENT_SIZE = sizeof TW_REPLACEMENT - 1,
};

typedef enum tw_piece_kind {
    TW_PIECE_ABSENT,
    TW_PIECE_TEXT,  /* whole characters */
    TW_PIECE_BYTES, /* which make characters only together with their neighbours */
} tw_piece_kind;

typedef struct tw_piece {
    const uint8_t *data;
    uint32_t size;
    uint8_t kind;
    bool special;
} tw_piece;

/* A token that is short, ordinary text, as nearly all are. It is copied whole, at a fixed size. */
typedef struct tw_short_piece {
    uint8_t text[15];
    uint8_t size; /* 0 for any other token */
} tw_short_piece;

struct tw_vocabulary {
    size_t count;
    tw_short_piece *short_pieces;
    tw_piece *pieces, *opening_pieces;
    tw_decoding decoding;
    tw_arena arena;
};

static inline bool tw_ends_in_replacement(tw_span text)
{
    return text.size >= TW_REPLACEMENT_SIZE && memcmp(text.data + text.size - TW_REPLACEMENT_SIZE,
                                                      TW_REPLACEMENT, TW_REPLACEMENT_SIZE) == 0;
}

#endif
