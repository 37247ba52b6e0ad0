/* Token ids to text, a step at a time, as a server streams it. docs/detokenizer.md has the rules.
 *
 *     tw_text_stream *stream = tw_text_stream_create(vocabulary, prompt_end, 5, true, &error);
 *     while (more)
 *         send(tw_text_stream_step(stream, ids, count, &error));
 *     send(tw_text_stream_finish(stream, NULL, 0, (tw_stop){0}, &error));
 *     tw_text_stream_free(stream);
 */
#ifndef TOKENWIRE_TEXT_H
#define TOKENWIRE_TEXT_H

#include <tokenwire/base.h>

/* How a vocabulary writes its tokens. */
typedef enum tw_spelling {
    TW_SPELLING_BYTES,         /* as they are: tiktoken */
    TW_SPELLING_BYTE_LEVEL,    /* a printable character for each byte: GPT-2, Llama 3, Qwen */
    TW_SPELLING_METASPACE,     /* U+2581 for a space: T5, XLM-R */
    TW_SPELLING_BYTE_FALLBACK, /* the same, and "<0x0A>" for a byte: Llama 2, Mistral, Gemma */
} tw_spelling;

/* What the first token of a text loses, because the tokenizer put a space before the text. */
typedef enum tw_opening {
    TW_OPENING_KEPT,
    TW_OPENING_LOSES_SPACE, /* one space at its start: Hugging Face's Strip decoder */
    TW_OPENING_LOSES_MARKS, /* every U+2581: its Metaspace decoder */
} tw_opening;

typedef struct tw_decoding {
    tw_spelling spelling;
    tw_opening opening;
    bool cleans_up_spaces; /* as transformers' clean_up_tokenization_spaces: "a ." is "a." */
} tw_decoding;

typedef struct tw_vocabulary_entry {
    tw_span token; /* as the vocabulary writes it; its data is NULL for an id that has none */
    bool special;
} tw_vocabulary_entry;

/* It never changes, so any number of threads can share it. */
typedef struct tw_vocabulary tw_vocabulary;

/* Copies what it needs of `entries`, whose indexes are the ids. NULL with TW_ERR_ARGUMENT if a
 * spelling that is text is given a token that is not UTF-8. */
TW_API tw_vocabulary *tw_vocabulary_create(tw_decoding decoding, const tw_vocabulary_entry *entries,
                                           size_t count, tw_error *error);

/* NULL is fine. Free its streams first. */
TW_API void tw_vocabulary_free(tw_vocabulary *vocabulary);

/* The text of one answer. It belongs to one thread at a time. It keeps all that it has returned,
 * since a stop string can lie anywhere in it. After an error it can only be freed. */
typedef struct tw_text_stream tw_text_stream;

/* `context` is the end of the prompt. It gives no text, but decides how the answer starts. An id
 * that the vocabulary lacks decodes to nothing, here and below. */
TW_API tw_text_stream *tw_text_stream_create(const tw_vocabulary *vocabulary,
                                             const int64_t *context, size_t count,
                                             bool skips_special, tw_error *error);

/* Takes the next tokens, and returns the text that can be sent now: whole characters of UTF-8,
 * valid until the stream's next call. Bytes that make no character become U+FFFD. */
TW_API tw_text tw_text_stream_step(tw_text_stream *stream, const int64_t *ids, size_t count,
                                   tw_error *error);

typedef struct tw_stop {
    tw_text text; /* the answer ends where it first has this; NULL data for no stop */
    bool is_kept; /* after it, and not before */
} tw_stop;

/* The last step, which returns all that is left. Text that was returned before is not taken back,
 * so a stop that began there only makes this step's text empty. */
TW_API tw_text tw_text_stream_finish(tw_text_stream *stream, const int64_t *ids, size_t count,
                                     tw_stop stop, tw_error *error);

/* NULL is fine. */
TW_API void tw_text_stream_free(tw_text_stream *stream);

#endif
