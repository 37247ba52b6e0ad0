/* Reads a scheduler's BatchTokenIDOutput in place, a row at a time. Each field of that message is a
 * column, which is a list with a cell for each row, and each row belongs to one request.
 *
 * In SGLang 1.0, a request's first row has a header, which holds the end of the prompt and the
 * options for decoding. The new tokens of all rows lie in one flat array. In older releases every
 * row has the options and an array of its own, and in the first row that array starts with the end
 * of the prompt. */
#ifndef TW_SGLANG_DETOKENIZER_TOKEN_BATCH_H
#define TW_SGLANG_DETOKENIZER_TOKEN_BATCH_H

#include "sglang/detokenizer/odd_values.h"
#include "sglang/protocol/envelope.h"

/* The fields that are read. */
typedef enum tw_token_column {
    TW_COLUMN_RIDS,
    TW_COLUMN_FINISHED,
    TW_COLUMN_BEAMS,
    TW_COLUMN_TOTALS,
    /* Only in releases with headers */
    TW_COLUMN_HEADERS,
    TW_COLUMN_ROUTES,
    TW_COLUMN_OFFSETS,
    TW_COLUMN_FLAT_IDS,
    /* Only in releases without them */
    TW_COLUMN_IDS,
    TW_COLUMN_CONTEXT_SIZES,
    TW_COLUMN_SKIPS_SPECIAL,
    TW_COLUMN_KEEPS_STOP,
    TW_COLUMN_COUNT,
} tw_token_column;

typedef struct tw_token_layout {
    const tw_message_info *info;
    const tw_type *header;         /* NULL in the older releases */
    size_t field[TW_COLUMN_COUNT]; /* the index of each that the release reads */
    size_t vocabulary_size;
} tw_token_layout;

/* Fails if the message is laid out in neither of those two ways. */
bool tw_token_layout_init(tw_token_layout *layout, const tw_message_info *info,
                          size_t vocabulary_size, tw_error *error);

/* Token ids. Those outside the vocabulary have been made 0, as SGLang makes them. */
typedef struct tw_id_run {
    const int64_t *at;
    size_t count;
} tw_id_run;

typedef struct tw_token_batch {
    const tw_token_layout *layout;
    tw_index *index;
    tw_odd_values odd;
    tw_error *error;
    size_t rows;
    const uint8_t **fields; /* where each starts, and where the last one ends */
    tw_wire_cursor cells[TW_COLUMN_COUNT];
    tw_id_run flat;
    size_t offset; /* of the next row in `flat` */
} tw_token_batch;

/* How a request is to be decoded. */
typedef struct tw_token_header {
    tw_id_run context; /* the end of the prompt */
    bool skips_special, keeps_stop;
    tw_span route;
} tw_token_header;

/* A span's data is NULL if the row has no such text. */
typedef struct tw_token_row {
    tw_span rid, route;
    tw_id_run ids;
    bool is_beam;

    bool has_total;
    uint64_t total; /* the request's output tokens so far, by the scheduler's count */

    /* A first row has a header. In the older releases, its `ids` start with the context. */
    bool is_first;
    tw_token_header header;

    bool is_finished;
    bool ends_in_stop_token;
    bool stop_is_empty; /* "matched" is 0, False or "", which some releases take for no stop. */
    tw_span stop;
} tw_token_row;

/* Checks that the frame is whole msgpack, and finds its fields. Borrows all that it is given. */
bool tw_token_batch_open(tw_token_batch *batch, const tw_token_layout *layout,
                         const tw_envelope *envelope, tw_index *index, tw_odd_values odd,
                         tw_error *error);

/* Reads the next of the batch's rows. */
bool tw_token_batch_next(tw_token_batch *batch, tw_token_row *row);

/* Gives a cursor over the cells of a field. There are none if the field is nil, or if `field` is
 * TW_SPLIT_NO_FIELD. */
bool tw_token_batch_cells(const tw_token_batch *batch, size_t field, tw_wire_cursor *cells);

#endif
