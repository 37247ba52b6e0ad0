/* Writes the BatchStrOutput for a batch of tokens. Most of its fields are the same bytes. */
#ifndef TW_SGLANG_DETOKENIZER_TEXT_BATCH_H
#define TW_SGLANG_DETOKENIZER_TEXT_BATCH_H

#include "sglang/detokenizer/token_batch.h"

typedef struct tw_text_layout {
    const tw_message_info *info;
    struct tw_text_field *fields;
} tw_text_layout;

/* Fails if the text has a field that it does not know how to make of the tokens' fields. */
bool tw_text_layout_init(tw_text_layout *layout, const tw_message_info *info,
                         const tw_token_layout *tokens, tw_arena *arena, tw_error *error);

typedef struct tw_text_columns {
    tw_span texts, routes; /* an encoded cell for each row; routes only where there are headers */
    /* Told of a row for which a field has nil in place of its value. */
    void (*fails)(void *user, size_t row, const char *reason);
    void *user;
} tw_text_columns;

/* The writer is empty. The batch has no pooled buffers. */
bool tw_text_batch_write(const tw_text_layout *layout, const tw_token_batch *tokens,
                         const tw_text_columns *columns, tw_writer *w);

#endif
