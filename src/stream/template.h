/* A template writes the steady events of one streamed answer.
 *
 * From one step of an answer to the next, its server-sent event changes in only a few places: the
 * new text, perhaps the new tokens, and some counts. A template is one real event, with a hole cut
 * at each of those places. It knows no API. Its caller names the JSON keys that may have a hole. */
#ifndef TW_STREAM_TEMPLATE_H
#define TW_STREAM_TEMPLATE_H

#include "wire/writer.h"

enum {
    TW_STEP_COUNTS = 2,
    TW_MAX_HOLES = 8,
};

/* What one step adds to an answer. */
typedef struct tw_step {
    tw_span text; /* in UTF-8 */
    const int64_t *tokens;
    size_t token_count;
    uint32_t counts[TW_STEP_COUNTS]; /* running totals, such as that of the tokens so far */
} tw_step;

typedef enum tw_hole_kind {
    TW_HOLE_TEXT,   /* a string */
    TW_HOLE_TOKENS, /* an array of numbers */
    TW_HOLE_COUNT,  /* one of the counts */
    TW_HOLE_TOTAL,  /* one of the counts, plus a constant */
} tw_hole_kind;

/* A JSON key whose value follows the step, wherever an event has it and it is not null. */
typedef struct tw_hole_key {
    tw_span name; /* without quotes */
    tw_hole_kind kind;
    unsigned count; /* which of the step's counts, for the kinds that have one */
} tw_hole_key;

/* How the events of one API change from step to step. */
typedef struct tw_event_style {
    const tw_hole_key *keys;
    size_t key_count;
    bool is_cumulative; /* an event has all of the text and tokens so far, not only the step's */
} tw_event_style;

typedef struct tw_template tw_template;

/* Learns from `chunk`, the HTTP chunk with the event that the server wrote for `step`, which must
 * have some text. The template borrows nothing, and is freed with tw_template_destroy.
 *
 * Returns NULL if the event is not plainly that of the step: if it lacks the text, or if one of the
 * keys has another value than the step gives it. The JSON must have no spaces around its keys, and
 * no escapes in them. `error` is set only if memory ran out. */
tw_template *tw_template_learn(const tw_event_style *style, tw_span chunk, const tw_step *step,
                               tw_error *error);

void tw_template_destroy(tw_template *template);

/* Whether the event for `step` can be expected to have the fixed text of the one that was learned.
 * It cannot once a count has left zero, since an API may leave a zero out. */
bool tw_template_fits(const tw_template *template, const tw_step *step);

/* Replaces what is in `out` with the HTTP chunk for the next step, and returns the chunk. If the
 * style is cumulative, the template remembers the step. The chunk is empty if `out` has failed or
 * memory ran out; `out->error` then says which, and the template must not be used again. */
tw_span tw_template_render(tw_template *template, const tw_step *step, tw_writer *out);

/* Forgets the steps since the one that was learned. */
void tw_template_rewind(tw_template *template);

#endif
