/* Strings from frames. Short ones repeat: map keys, class names, the pieces of generated text, and
 * the id of a request at each of its steps. A small cache hands out the same object again, with its
 * hash already known. */
#ifndef TW_EXT_CODEC_TEXT_H
#define TW_EXT_CODEC_TEXT_H

#include "module.h"

enum {
    TEXT_CACHE_BITS = 12,
    TEXT_CACHE_LONGEST = 96,
};

/* Under eight bytes of any UTF-8. The key is those bytes, and their number in its top byte. */
typedef struct text_piece {
    uint64_t key;
    PyObject *text;
} text_piece;

/* A zeroed cache is empty. Each string has one place, and evicts what was there. */
typedef struct text_cache {
    text_piece pieces[1 << TEXT_CACHE_BITS];
    PyObject *names[1 << TEXT_CACHE_BITS]; /* longer ones, if they are ASCII */
} text_cache;

/* Returns a new reference, or raises UnicodeDecodeError. */
PyObject *text_decode(text_cache *cache, tw_span utf8);

/* The same for text that may hold lone surrogates, which is never cached. */
PyObject *text_decode_surrogates(tw_span utf8);

void text_cache_clear(text_cache *cache);

#endif
