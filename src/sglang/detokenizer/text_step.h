/* Turns one batch of tokens into a batch of text. A scheduler sends such a batch after each step of
 * the model, with a row for each request that has new tokens. */
#ifndef TW_SGLANG_DETOKENIZER_TEXT_STEP_H
#define TW_SGLANG_DETOKENIZER_TEXT_STEP_H

#include "sglang/detokenizer/request_states.h"
#include "sglang/detokenizer/text_batch.h"
#include "sglang/stage/routed_frame.h"

/* A batch of text is made whole, and is sent in parts if it turns out to be over the frame limit.
 */
#define TW_NO_FRAME_LIMIT (SIZE_MAX / 2)

typedef struct tw_text_options {
    tw_detokenizer_host *host;
    const tw_vocabulary *vocabulary;
    size_t max_states;          /* SGLANG_DETOKENIZER_MAX_STATES */
    tw_id_run kept_stop_tokens; /* These close a tool call, so its parser must see them. */
    bool ignores_empty_stop;    /* It takes a matched stop of "" or 0 for none. */
} tw_text_options;

/* What lasts from one step to the next. */
typedef struct tw_text_maker {
    tw_text_options options;
    tw_token_layout tokens;
    tw_text_layout text;
    tw_request_states states;
    tw_arena arena;
} tw_text_maker;

/* Sets up a zeroed maker, which borrows the protocol and what the options point to. It fails if the
 * messages are not ones that it can read and write. Reset the maker either way. */
bool tw_text_maker_init(tw_text_maker *maker, const tw_text_options *options,
                        const tw_protocol *protocol, tw_error *error);

void tw_text_maker_reset(tw_text_maker *maker);

typedef struct tw_text_step {
    tw_span frame; /* It is in the writer or with the host, and lasts until the next step. */
    /* For each row, whether its request had ended already, or NULL if none had. Such a row has no
     * text, and may have no route. The flags are in the arena of the tokens' frame. */
    const bool *ended_rows;
} tw_text_step;

/* Makes the text for the tokens in `f`, using the empty writer `w`. A request that cannot have its
 * text is failed here. If the batch itself cannot be read, this returns false with the frame's
 * error set. */
bool tw_make_text(tw_text_maker *maker, tw_routed_frame *f, tw_writer *w, tw_text_step *result);

#endif
