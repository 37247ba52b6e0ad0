/* Reading and copying parts of a native frame whose values refer to each other.
 *
 * A `ref` means nothing without its `shared` form, which may lie in a part that stays behind. So
 * each excerpt gets every shared value that it needs, once, where it first uses it. */
#ifndef TW_MESSAGE_SPLIT_SHARES_H
#define TW_MESSAGE_SPLIT_SHARES_H

#include "base/arena.h"
#include "wire/native.h"

/* What the rows of a `table` form have in common. */
typedef struct tw_table_head {
    tw_span class_name;
    size_t key_count;
    tw_span keys; /* encoded, without the head of their array */
} tw_table_head;

/* Reads the first two items of a `table` form. */
bool tw_read_table_head(tw_reader *r, tw_table_head *table);

typedef struct tw_shares {
    tw_span frame;
    struct tw_shared_value *values; /* by id */
    size_t count;
    unsigned max_nesting;
    size_t excerpt; /* the number of the one being written */
    bool used;      /* it has a `shared` form */
} tw_shares;

/* Finds the shared values of a frame with these header flags. Borrows the frame and the arena. */
bool tw_shares_index(tw_shares *shares, tw_span frame, unsigned flags, tw_limits limits,
                     tw_arena *arena, tw_error *error);

/* A reader at `position` in the frame. */
static inline tw_reader tw_shares_reader(const tw_shares *shares, const uint8_t *position,
                                         tw_error *error)
{
    tw_reader r = tw_reader_of(shares->frame, error);
    r.pos = position;
    return r;
}

/* The head of a value, seen through the forms that only wrap it or point at it. */
typedef struct tw_unwrapped {
    tw_token token;
    tw_form form;
    size_t count;         /* the values that follow: items, or keys and values */
    uint64_t fingerprint; /* TW_FORM_MESSAGE */
    bool wrapped;         /* so the declared type does not apply */
    bool elsewhere;       /* the reader has followed a `ref` */
} tw_unwrapped;

/* Reads a head, and leaves the reader at the first value inside. A `ref` to a row of a table is
 * not followed. */
bool tw_unwrap(const tw_shares *shares, tw_reader *r, tw_unwrapped *value);

/* The text of the value at `position`. Its data is NULL if the value is anything else. */
tw_span tw_text_at(const tw_shares *shares, const uint8_t *position);

/* Starts an excerpt: a frame that has none of the shared values yet. */
static inline void tw_excerpt_begin(tw_shares *shares)
{
    shares->excerpt++;
    shares->used = false;
}

/* Copies the next value into the current excerpt. If it is a row, `table` says of what. Tables
 * become lists of objects, since a row cannot stand outside its table and an object can. */
bool tw_excerpt_copy(tw_shares *shares, tw_reader *r, const tw_table_head *table, tw_writer *w);

#endif
