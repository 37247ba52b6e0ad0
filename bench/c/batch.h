/* A batch as a C program would hold it: an array for each column. */
#ifndef TW_BENCH_BATCH_H
#define TW_BENCH_BATCH_H

#include <tokenwire/tokenwire.h>

enum {
    MOST_COLUMNS = 96,
    MOST_ATTRIBUTES = 8,
    MOST_NAME = 96,
};

typedef enum column_kind {
    COLUMN_NONE, /* not a list */
    COLUMN_TOKENS,
    COLUMN_NONES,
    COLUMN_BOOLS,
    COLUMN_INTS,
    COLUMN_TEXTS,
    COLUMN_TOKEN_LISTS,
    COLUMN_INT_LISTS, /* logprobs: `width` numbers for each row, `nesting` lists deep */
    COLUMN_FLOAT_LISTS,
    COLUMN_STATS,   /* SGLang 1.0.1's request_stats */
    COLUMN_OBJECTS, /* SGLang 0.5.18's time_stats: `width` attributes, each a float or a flag */
} column_kind;

typedef struct attribute {
    char name[MOST_NAME];
    bool is_flag;
} attribute;

typedef struct object_class {
    char name[MOST_NAME];
    attribute attributes[MOST_ATTRIBUTES];
} object_class;

typedef struct column {
    const tw_field *field;
    column_kind kind;
    size_t count, width, nesting;
    union {
        void *cells;
        bool *bools;
        int64_t *ints;
        double *floats;
        tw_text *texts;
        tw_tokens *tokens;
        tw_request_output_stats *stats;
    };
    object_class *class;
} column;

typedef struct batch {
    tw_message *source; /* which its texts and tokens point into */
    size_t count;
    column columns[MOST_COLUMNS];
} batch;

/* Takes the values of a frame of bench/messages.py. NULL if it has others. */
batch *batch_read(const tw_schema *schema, tw_span frame, tw_error *error);

void batch_free(batch *b);

#endif
