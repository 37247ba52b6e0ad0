/* What the detokenizer leaves to the Python process that it runs in. None of it is needed for an
 * ordinary batch of tokens. */
#ifndef TW_SGLANG_DETOKENIZER_HOST_H
#define TW_SGLANG_DETOKENIZER_HOST_H

#include "base/error.h"

/* The flags in a row's byte for `decode_beams`. */
enum {
    TW_BEAM_HAS_STATE = 1,
    TW_BEAM_SKIPS_SPECIAL = 2,
    TW_BEAM_KEEPS_STOP = 4,
};

/* Inside SGLang a value may break its annotation: a flag may be numpy's, or a list may be an array.
 * Only Python knows what such an object means. These are the ways in which SGLang's detokenizer
 * uses a value, each with the plain value that stands for the object in that use. */
typedef enum tw_use {
    TW_USE_AS_FLAG,   /* a bool */
    TW_USE_AS_COLUMN, /* a list */
    TW_USE_AS_IDS,    /* an array of typecode "q" */
    TW_USE_AS_FINISH, /* a dict whose "matched" is a string, an integer or None */
    TW_USE_AS_TENSOR, /* the bytes of its elements */
} tw_use;

/* A host makes this the first member of its own state. A frame that a function gives back is
 * native, and lasts until the next call. */
typedef struct tw_detokenizer_host tw_detokenizer_host;
struct tw_detokenizer_host {
    /* Handles a message that is about the process and not about a request, such as FreezeGCReq. */
    bool (*control)(tw_detokenizer_host *host, tw_span frame, tw_error *error);

    /* Replaces a batch of text by one in which the beams of a beam search have their texts too.
     * `rows` has a byte of flags for each row. */
    bool (*decode_beams)(tw_detokenizer_host *host, tw_span rows, tw_span *frame, tw_error *error);

    /* Replaces a frame that holds one value by a frame that holds the plain value for this use. */
    bool (*make_plain)(tw_detokenizer_host *host, tw_use use, tw_span *frame, tw_error *error);
};

#endif
