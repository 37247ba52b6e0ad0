/* Sampling parameters, as SGLang's scheduler expects to find them. */
#ifndef TOKENWIRE_SAMPLING_H
#define TOKENWIRE_SAMPLING_H

#include <tokenwire/message.h>

/* Returns how many tokens `text` is, without special tokens. */
typedef size_t tw_count_tokens_fn(void *user, tw_text text);

/* Does what SGLang's tokenizer manager does before it sends a request: it turns a temperature of 0
 * into greedy sampling, moves the stop conditions to the fields that the scheduler reads, and
 * checks every range. `message` is a request with `sampling_params`, or a SamplingParams. Returns a
 * new one, or NULL with TW_ERR_ARGUMENT and the parameter's name.
 *
 * With a NULL `count_tokens`, as in a server without a tokenizer, `stop`, `stop_regex` and
 * `min_new_tokens` are refused. */
TW_API tw_message *tw_normalize_sampling(tw_message *message, int64_t vocab_size,
                                         tw_count_tokens_fn *count_tokens, void *user,
                                         tw_error *error);

#endif
