/* The state of a router that is a detokenizer. tokens.c has its flow, and docs/detokenizer.md its
 * rules. */
#ifndef TW_SGLANG_DETOKENIZER_DETOKENIZER_H
#define TW_SGLANG_DETOKENIZER_DETOKENIZER_H

#include "sglang/detokenizer/request_states.h"
#include "sglang/detokenizer/text_batch.h"

/* A row's byte for `decode_beams`. */
enum {
    TW_BEAM_HAS_STATE = 1,
    TW_BEAM_SKIPS_SPECIAL = 2,
    TW_BEAM_KEEPS_STOP = 4,
};

/* Whoever runs the detokenizer makes this the first member of its own state. */
typedef struct tw_detokenizing tw_detokenizing;
struct tw_detokenizing {
    const tw_vocabulary *vocabulary;
    size_t max_states;
    tw_id_run kept_stop_tokens; /* they close a tool call, so its parser must see them */
    bool ignores_empty_stop;    /* which otherwise ends the text before it starts */

    /* What is left to SGLang's own code: a message that is about the process, not a request; */
    bool (*control)(tw_detokenizing *self, tw_span frame, tw_error *error);
    /* and the texts of the beams in a batch of text, whose new frame lasts until the next call. */
    bool (*decode_beams)(tw_detokenizing *self, tw_span rows, tw_span *frame, tw_error *error);
};

/* Zeroed in any other router. */
typedef struct tw_detokenizer {
    tw_token_layout tokens;
    tw_text_layout text;
    const tw_message_info *release; /* NULL in the releases that have no such message */
    tw_request_states states;
} tw_detokenizer;

/* Fails if the messages are not ones that it can read and write. Reset `states` either way. */
bool tw_detokenizer_init(tw_detokenizer *d, const tw_detokenizing *options,
                         const tw_protocol *protocol, tw_arena *arena, tw_error *error);

/* Takes a row's tokens into its request's state, and returns the text that can be sent. */
tw_text tw_detokenize_row(const tw_detokenizing *options, tw_request_state *state,
                          const tw_token_row *row, tw_error *error);

#endif
