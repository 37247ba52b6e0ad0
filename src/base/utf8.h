/* Checks text as Python's strict decoder does. */
#ifndef TW_BASE_UTF8_H
#define TW_BASE_UTF8_H

#include "base/base.h"

bool tw_is_utf8(tw_span text);

/* The same, but it may have lone surrogates, as a Python string may. */
bool tw_is_python_text(tw_span text);

/* Replaces each control character, and each byte that is not UTF-8, with a question mark. It is for
 * text that may quote a frame, and that goes to a log or a client. */
void tw_make_printable(char *text);

/* The quick answer for most text. */
TW_INLINE bool tw_is_ascii(tw_span text)
{
    uint64_t seen = 0, word;
    if (text.size < sizeof word) {
        for (size_t i = 0; i < text.size; i++)
            seen |= text.data[i];
    } else if (text.size == 4 * sizeof word) { /* a request id */
        uint64_t words[4];
        memcpy(words, text.data, sizeof words);
        seen = words[0] | words[1] | words[2] | words[3];
    } else {
        size_t last = text.size - sizeof word;
        memcpy(&seen, text.data + last, sizeof word);
        for (size_t i = 0; i < last; i += sizeof word) {
            memcpy(&word, text.data + i, sizeof word);
            seen |= word;
        }
    }
    return !(seen & UINT64_C(0x8080808080808080));
}

#endif
