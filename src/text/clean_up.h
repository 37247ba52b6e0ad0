/* transformers' clean_up_tokenization, for a text that comes in parts.
 *
 * That is ten replacements, each over the result of the one before, and each takes the spaces out
 * of a pattern. Here each holds back as much of its pattern as the text so far ends in. */
#ifndef TW_TEXT_CLEAN_UP_H
#define TW_TEXT_CLEAN_UP_H

#include "wire/writer.h"

enum {
    TW_CLEAN_UP_RULES = 10,
};

/* Zeroed at the start of a text. */
typedef struct tw_clean_up {
    uint8_t held[TW_CLEAN_UP_RULES];
} tw_clean_up;

void tw_clean_up_write(tw_clean_up *state, tw_span text, tw_writer *w);

/* Writes what is held, at the end of the text. */
void tw_clean_up_finish(tw_clean_up *state, tw_writer *w);

#endif
