/* The TakenStream type: one streamed answer, while C writes its events in place of SGLang.
 *
 * For each row it does what SGLang's tokenizer manager, the route and the HTTP server would do
 * together: it adds the text and the tokens to the request's state, and sends the client its event.
 * Once it has been handed back to SGLang it takes nothing more. Python makes another in its time.
 */
#ifndef TW_EXT_SGLANG_TAKEN_STREAM_H
#define TW_EXT_SGLANG_TAKEN_STREAM_H

#include "sglang/token_intervals.h"
#include "stream/connection.h"
#include "stream/event_template.h"

/* The indices of a step's counts. */
enum {
    COMPLETION_TOKENS,
    REASONING_TOKENS,
};

/* One row of a batch of text, in which nothing is new but text, tokens and counts. */
typedef struct steady_row {
    tw_step step;
    PyObject *text;           /* the step's, as a str */
    PyObject *dp_rank;        /* Ellipsis if the batch has no such column */
    PyObject *weight_version; /* the server's, at this moment */
} steady_row;

typedef struct taken_stream {
    PyObject_HEAD
    template_object *template;
    PyObject *triggers; /* a str: the characters that a parser of the route must see */
    bool writes_empty;  /* whether the route sends an event for a row that has no text */
    PyObject *weight_version, *dp_rank; /* as the template has them */

    /* SGLang's ReqState, and the lists that it had when the stream was taken. SGLang replaces
     * `out_list` as it drains it, so this one stays filled once anything has been put in it. */
    PyObject *state, *out_list, *text_chunks, *output_ids;

    PyObject *transport; /* asyncio's, which gets what the connection does not take */
    tw_connection connection;
    bool may_have_backlog; /* in the transport, which a write to the connection would overtake */

    token_intervals *intervals; /* NULL without --enable-metrics */
    double last_time;
    uint32_t last_counted;

    bool is_handed_back;
    Py_ssize_t rows, characters, tokens; /* that it has taken */
    uint32_t counts[TW_STEP_COUNTS];     /* of the last of those rows */
} taken_stream;

typedef enum row_outcome {
    ROW_FAILED = -1, /* with an exception set */
    ROW_LEFT,        /* nothing has changed, and the row is SGLang's */
    ROW_TAKEN,
} row_outcome;

/* `scratch` is where the event is put together. */
row_outcome stream_take(taken_stream *self, const steady_row *row, tw_writer *scratch);

/* Lets go of the socket, and brings the rest of SGLang's state up to date. It is safe to repeat.
 * False with an exception set. */
bool stream_hand_back(taken_stream *self);

#endif
