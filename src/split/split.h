/* Cuts a batch into smaller batches without decoding it.
 *
 * A batch is a message whose fields are columns. What each field is comes from its type and its
 * value, never from a list of names, so a field that a later release adds is split like the rest:
 *
 *   a list, tuple or table   has an item per row. Rows beyond its end get nil for the field.
 *   a buffer                 has a row per index of its first axis.
 *   a dict                   has a column per key. Rows beyond the end of one get nil items.
 *   anything else            holds for the whole batch, and goes into every part.
 *
 * Opening reads the frame once. Writing a part costs time in proportion to that part. */
#ifndef TW_SPLIT_SPLIT_H
#define TW_SPLIT_SPLIT_H

#include "schema/type.h"
#include "wire/cursor.h"

#define TW_SPLIT_NO_FIELD SIZE_MAX

/* A type, and the indexes of those of its fields that the rules above do not cover. */
typedef struct tw_split_layout {
    const tw_type *type;
    size_t ids;           /* the list whose length is the number of rows */
    size_t flat, offsets; /* row i is flat[offsets[i]:offsets[i + 1]] */
    size_t stacked;       /* a list that may hold one buffer for all rows, in place of one each */
} tw_split_layout;

typedef struct tw_split {
    size_t rows;
    /* Some list ends before the last row. Only a part of one row can say which rows lack it. */
    bool ragged;

    tw_split_layout layout;
    tw_index index;
    tw_span name;
    struct tw_split_column *columns;
    size_t *offsets, *flat_picks;
} tw_split;

/* Indexes a native frame of the layout's type. Borrows the frame and the arena. It refuses one
 * whose shared values expand past the limit, and a split must not move once it is open. */
bool tw_split_open(tw_split *split, const tw_split_layout *layout, tw_span frame, tw_limits limits,
                   tw_arena *arena, tw_error *error);

/* The text that a row has in a field. Its data is NULL if there is none. */
tw_span tw_split_text(const tw_split *split, size_t field, size_t row);

/* Writes a frame of `count` rows, at least one and in rising order, into an empty writer. The
 * batch must have no pooled buffers, since their bytes are not in it. */
bool tw_split_write(tw_split *split, const size_t *rows, size_t count, tw_writer *w);

#endif
