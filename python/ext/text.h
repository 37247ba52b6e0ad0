/* Strings from frames. Short ones repeat: map keys, class names, and the id of a request at each
 * of its steps. A small cache hands out the same object again, with its hash already known. */
#ifndef TW_EXT_TEXT_H
#define TW_EXT_TEXT_H

#include "module.h"

enum {
    TEXT_CACHE_BITS = 12,
    TEXT_CACHE_LONGEST = 96,
};

/* A zeroed cache is empty. Each string has one place, and evicts what was there. */
typedef struct text_cache {
    PyObject *strings[1 << TEXT_CACHE_BITS];
} text_cache;

/* Returns a new reference, or raises UnicodeDecodeError. */
PyObject *text_decode(text_cache *cache, tw_span utf8);

/* The same for text that may hold lone surrogates, which is never cached. */
PyObject *text_decode_surrogates(tw_span utf8);

void text_cache_clear(text_cache *cache);

#endif
