/* Writes the batch of text, a BatchStrOutput, for a batch of tokens. Most of its fields are copied
 * from the tokens' fields of the same names, byte for byte. */
#ifndef TW_SGLANG_DETOKENIZER_TEXT_BATCH_H
#define TW_SGLANG_DETOKENIZER_TEXT_BATCH_H

#include "sglang/detokenizer/token_batch.h"

typedef struct tw_text_layout {
    const tw_message_info *info;
    struct tw_text_field *fields;
} tw_text_layout;

/* Works out where each field comes from. It fails if one cannot be made from the tokens' fields. */
bool tw_text_layout_init(tw_text_layout *layout, const tw_message_info *info,
                         const tw_token_layout *tokens, tw_arena *arena, tw_error *error);

typedef struct tw_text_columns {
    /* Each has an encoded cell for each row. Only releases with headers use the routes. */
    tw_span texts, routes;
    /* Called for a row whose value in some field cannot be made. That field gets nil. */
    void (*fails)(void *user, size_t row, const char *reason);
    void *user;
} tw_text_columns;

/* Writes into an empty writer. The tokens' frame must hold all of its buffers itself. */
bool tw_text_batch_write(const tw_text_layout *layout, const tw_token_batch *tokens,
                         const tw_text_columns *columns, tw_writer *w);

#endif
