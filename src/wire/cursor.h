/* The cursor over msgpack values on which every walk of a frame is built.
 *
 * It shows what a value stands for: it sees through `any`, `shared` and `ref` forms, shows a table
 * as a list of objects, and stops at the depth limit. A frame needs no validation first.
 *
 *     tw_item item;
 *     while (cursor.left > 0 && tw_take(&cursor, &item))
 *         use(&item); // and item.inside, a cursor over what it contains
 *
 * Errors go to the cursor's reader. Copy a cursor to look ahead. */
#ifndef TW_WIRE_CURSOR_H
#define TW_WIRE_CURSOR_H

#include "base/arena.h"
#include "base/expanded_size.h"
#include "wire/buffer.h"

/* A frame, and where its shared values are. */
typedef struct tw_index {
    tw_span frame;
    unsigned max_depth;
    struct tw_shared *shared; /* by id */
    size_t shared_count;
    tw_expanded_size size; /* only if the header announces shared values */
    size_t excerpt;        /* the number of the one being written */
} tw_index;

/* Borrows the frame and the arena. If the header announces shared values, this checks and measures
 * the whole frame, in time linear in its bytes. Otherwise it reads only the header. */
bool tw_index_frame(tw_index *index, tw_span frame, tw_limits limits, tw_arena *arena,
                    tw_error *error);

/* What the rows of a `table` form have in common. */
typedef struct tw_table {
    tw_span class_name;
    size_t key_count;
    tw_span keys; /* encoded, without the head of their array */
} tw_table;

/* Reads the first two items of a `table` form. */
bool tw_read_table(tw_reader *r, tw_table *table);

typedef struct tw_shared {
    uint64_t id;
    const uint8_t *at;       /* the value inside the form */
    struct tw_shared *value; /* once the form has ended: itself, unless it holds a `ref` */
    tw_table row_of;         /* zeroed unless it is a row */
    tw_expanded_size size;
    size_t excerpt; /* the last one that it went into */
} tw_shared;

typedef struct tw_wire_cursor {
    tw_reader in;
    size_t left; /* values; a map's keys count too */
    const tw_index *index;
    unsigned depth;
    bool undeclared; /* no declared type can apply here */
    uint8_t place;   /* within a table */
    tw_table table;
} tw_wire_cursor;

/* The highest `max_depth` with which a cursor enters no more than this many containers, or 0. */
unsigned tw_cursor_limit_within(unsigned levels);

/* A cursor over `count` values, of which the first is at `at` and is no row of a table. */
static inline tw_wire_cursor tw_cursor_at(const tw_index *index, const uint8_t *at, size_t count,
                                          tw_error *error)
{
    tw_wire_cursor cursor = {tw_reader_of(index->frame, error), count, .index = index};
    cursor.in.pos = at;
    return cursor;
}

typedef struct tw_item {
    /* A bigint, text, bytearray or pickle form has the token of its content, which is a TW_STR for
     * text. Any other form has a TW_ARRAY. A container's count is `inside.left`. */
    tw_token token;
    tw_form form;          /* never `any`, `shared` or `ref` */
    bool undeclared;       /* the declared type of its place does not apply to it */
    bool elsewhere;        /* a `ref` led to it */
    tw_span name;          /* of a message, or the class of an object or a table */
    uint64_t fingerprint;  /* of a message */
    tw_wire_cursor inside; /* items, pairs, fields, rows or a state; a scalar has only `left`, 0 */

    tw_span head;       /* its bytes before `inside`; empty for what a table only implies */
    tw_shared *shared;  /* if it is a shared value */
    tw_shared *defined; /* the `shared` form that stands in its place, if one does */
} tw_item;

/* Reads the head of the next value, of which there must be one. Then tw_leave moves the cursor past
 * it, skipping whatever is left in `item->inside`. So a recursive walk reads each byte once. */
bool tw_enter(tw_wire_cursor *c, tw_item *item);
bool tw_leave(tw_wire_cursor *c, const tw_item *item);

/* Both at once, for a walk that does not go deep. */
static inline bool tw_take(tw_wire_cursor *c, tw_item *item)
{
    return tw_enter(c, item) && tw_leave(c, item);
}

/* Moves past the next value without looking at its forms. */
bool tw_pass(tw_wire_cursor *c);

/* A list, a tuple or a table, unless the declared type says otherwise. */
static inline bool tw_item_is_sequence(const tw_item *item)
{
    return item->token.family == TW_ARRAY &&
           (item->form == TW_FORM_NONE || item->form == TW_FORM_TUPLE ||
            item->form == TW_FORM_TABLE);
}

/* The kind of buffer that a form or an extension says it is, or 0. */
tw_buffer_kind tw_item_buffer_kind(const tw_item *item);

/* Reads such a buffer, or an array that is declared to be one of `kind`. */
bool tw_item_buffer(const tw_item *item, tw_buffer_kind kind, tw_buffer *buffer, tw_error *error);

/* The text at `at`. Its data is NULL if the value is anything else. */
tw_span tw_text_in(const tw_index *index, const uint8_t *at);

/* Checks the next value, and adds what it stands for to `size`, in time linear in its bytes. */
bool tw_measure(tw_wire_cursor *c, tw_expanded_size *size);

#endif
