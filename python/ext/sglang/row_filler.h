/* RowFiller: puts the steady rows of a scheduler's step into SGLang's batch. docs/rows.md says
 * which rows are steady. row_filler.c has the type, and row_columns.c writes the rows. */
#ifndef TW_EXT_SGLANG_ROW_FILLER_H
#define TW_EXT_SGLANG_ROW_FILLER_H

#include "codec/token_array.h"
#include "sglang/row_attributes.h"

/* The attributes of a `Req` on which it depends whether and how its row is written. */
typedef enum req_attribute {
    /* SGLang's loop must see the request itself, unless each of these is off. */
    REQ_RETURN_HIDDEN_STATES,
    REQ_RETURN_ROUTED_EXPERTS,
    REQ_RETURN_INDEXER_TOPK,
    REQ_RETURN_SAMPLING_MASK,
    REQ_BATCH_OPTIONS,

    REQ_FINISHED_REASON = REQ_BATCH_OPTIONS,
    REQ_BEAM_GROUP,
    REQ_STREAM,
    REQ_SAMPLING_PARAMS,
    REQ_OUTPUT_IDS,
    REQ_SEND_TOKEN_OFFSET,
    REQ_FINISHED_LEN,
    REQ_RETURN_LOGPROB,
    REQ_CUSTOMIZED_INFO,
    REQ_REASONING_TOKENS,
    REQ_DETOKENIZE_HEADER_SENT,
    REQ_RETRACTION_COUNT,
    REQ_STATS_RETRACTION_COUNT,
    REQ_ORIGIN_INPUT_IDS,
    REQ_MULTIMODAL_INPUTS,
    REQ_MM_TOKEN_COUNTS_READY,
    REQ_CACHED_TOKENS_DEVICE,
    REQ_CACHED_TOKENS_HOST,
    REQ_CACHED_TOKENS_STORAGE,
    REQ_ATTRIBUTES,
} req_attribute;

/* The names that are looked up in the ordinary way. */
typedef enum row_name {
    /* The columns of SGLang's accumulator whose cells are computed. */
    NAME_OUTPUT_REQS,
    NAME_OUTPUT_IDS_OFFSETS,
    NAME_REASONING_TOKENS,
    NAME_COMPLETION_TOKENS,
    NAME_PROMPT_TOKENS,
    NAME_CACHED_TOKENS_SPLIT,
    COMPUTED_COLUMNS,

    NAME_OUTPUT_IDS_FLAT = COMPUTED_COLUMNS,
    NAME_CUSTOMIZED_INFO,
    NAME_IS_REQUEST_LEVEL_KEY,
    NAME_DEFAULT_STREAM_INTERVAL,
    NAME_DEFAULT_FORCE_STREAM_INTERVAL,
    NAME_STREAM_INTERVAL,
    NAME_STOP_STRS,
    NAME_CHECK_STOP_PREFIX,
    ROW_NAMES,
} row_name;

/* Who gets the batches: the members of SGLang's `OutputSink`. */
typedef enum row_sink {
    SINK_DETOKENIZER,
    SINK_TOKENIZER,
    SINK_RUST,
    ROW_SINKS,
} row_sink;

enum {
    MAX_COPIED_COLUMNS = 16,
};

/* A column in which a steady row has the value of one attribute of its request. */
typedef struct copied_column {
    PyObject *name;
    row_attribute source;
} copied_column;

typedef struct row_filler {
    PyObject_HEAD
    PyTypeObject *req_class;
    PyObject *new_run;
    PyObject *none_columns, *empty_columns; /* tuples of names */
    PyObject *req_keyword;                  /* ("req",) */
    PyObject *names[ROW_NAMES];
    row_attribute attributes[REQ_ATTRIBUTES];
    copied_column copied[MAX_COPIED_COLUMNS];
    size_t copied_count;
    row_sink sink;
    token_arrays arrays;
} row_filler;

/* Does to `accumulator` what `accept` would do for each request in the list `run`. It calls
 * `accept` itself for those whose rows are not steady. False with an exception set. */
bool fill_rows(row_filler *filler, PyObject *accumulator, PyObject *run, PyObject *accept);

#endif
