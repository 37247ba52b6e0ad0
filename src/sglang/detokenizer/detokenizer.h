/* SGLang's detokenizer, as a stage of the loop in router/router.h.
 *
 * It takes the schedulers' batches of tokens and sends on batches of text: to the one tokenizer
 * manager, or to the tokenizer worker that each request names. docs/detokenizer.md gives its rules.
 */
#ifndef TW_SGLANG_DETOKENIZER_DETOKENIZER_H
#define TW_SGLANG_DETOKENIZER_DETOKENIZER_H

#include "sglang/detokenizer/text_step.h"

typedef struct tw_detokenizer_options {
    tw_stage_options stage;
    tw_socket *input;
    /* There is one tokenizer manager and no workers, so all text goes along the way back. */
    bool has_one_tokenizer;
    tw_text_options text;
} tw_detokenizer_options;

typedef struct tw_detokenizer {
    tw_sglang_stage stage; /* run its `router` */
    tw_text_maker maker;
    tw_peer *tokenizer;             /* NULL if there are several tokenizer workers */
    const tw_message_info *release; /* DetokenizeReleaseReq, or NULL if SGLang has none */
    const bool *ended_rows;         /* those of the tw_text_step that is being sent */
} tw_detokenizer;

/* Borrows all that the options point to. Returns NULL with an error if the messages are not ones
 * that it can read and write. */
tw_detokenizer *tw_detokenizer_create(const tw_detokenizer_options *options, tw_error *error);

/* Does nothing for NULL. The sockets stay open. */
void tw_detokenizer_destroy(tw_detokenizer *detokenizer);

#endif
