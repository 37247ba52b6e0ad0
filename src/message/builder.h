/* A builder writes a draft: undeclared values, in the order in which they were put.
 *
 * It follows the declared type as it goes. A field whose every part is plainly what was declared
 * *fits*: its draft is already its final form, and finishing copies it. Any other field is
 * validated and converted, which is where coercions happen and errors are found. */
#ifndef TW_MESSAGE_BUILDER_H
#define TW_MESSAGE_BUILDER_H

#include <tokenwire/builder.h>

#include "base/utf8.h"
#include "message/message.h"

/* A container whose head is written when its count is known. */
typedef struct tw_level {
    size_t head;  /* offset in the draft */
    size_t count; /* values, keys included */
    tw_family family;
    bool is_list;            /* which takes any number of values, with no names */
    const tw_type *types[2]; /* of its keys and its values, or twice of its items */
} tw_level;

/* Where a field's value is in the draft. */
typedef struct tw_place {
    size_t start, end; /* 0 if it was not put */
    bool fits;
} tw_place;

struct tw_builder {
    const tw_schema *schema;
    const tw_type *record; /* NULL for a single value */
    tw_writer draft;
    tw_level *level;  /* the innermost */
    tw_level *levels; /* the first stands for the frame */
    size_t depth, capacity;

    bool fits;       /* the field being put, so far */
    bool all_fit;    /* the fields before it */
    size_t field;    /* its index */
    size_t key;      /* the offset of its name */
    char alien[128]; /* the last class that was found not to be in the schema */

    tw_error error;
    tw_place places[]; /* by field */
};

static inline bool tw_builder_is_sound(const tw_builder *b)
{
    return b && b->error.status == TW_OK;
}

/* Whether the frame is certainly within the depth limit if values go this many levels further down.
 * An object counts twice. */
static inline bool tw_builder_has_room(const tw_builder *b, size_t levels)
{
    return 2 * (b->depth + levels) <= b->schema->limits.max_depth;
}

TW_INLINE void tw_builder_text(tw_builder *b, tw_span text)
{
    if (!tw_is_ascii(text) && !tw_is_utf8(text))
        b->fits = false;
    tw_write_str(&b->draft, text);
}

/* Begins a list of `count` scalars, which the caller writes, and returns the type that they must
 * have for it to fit. NULL if the builder has failed. */
const tw_type *tw_builder_scalars(tw_builder *b, const char *name, size_t count);

/* The type of the items, if a list has just been opened as a field and fits. Items that all fit may
 * then be written in their final form, even where that is not what their draft would be. */
const tw_type *tw_builder_column(const tw_builder *b);

static inline bool tw_owns_arrays(const tw_type *type, tw_kind kind)
{
    return type->owner[TW_ARRAY] && type->owner[TW_ARRAY]->kind == kind;
}

/* Whether a field has a default that is no container, and so needs no validation. */
static inline bool tw_has_plain_default(const tw_type *record, size_t index)
{
    const tw_span fallback = tw_detail_of(record)->fields[index].fallback;
    const unsigned first = fallback.size > 0 ? fallback.data[0] : TW_MP_FIXMAP;
    return first < TW_MP_FIXMAP || (first >= TW_MP_FIXSTR && first < TW_MP_ARRAY16) ||
           first >= TW_MP_NEGATIVE;
}

/* Writes token ids in their final form. */
void tw_write_tokens(tw_writer *w, tw_tokens tokens);

/* Makes the message of a record's builder whose draft is complete. NULL on an error. */
tw_message *tw_builder_assemble(tw_builder *b);

/* Converts a draft frame as tw_builder_finish does. An error is the writer's. */
tw_message *tw_finish_draft(const tw_schema *schema, const tw_type *record, tw_writer *draft);

#endif
