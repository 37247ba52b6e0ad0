/* Writes a value as msgpack of a declared type. This is the one place that knows how each kind of
 * value is laid out: pickles, JSON and builders all make a draft, and have it converted. */
#ifndef TW_MESSAGE_CONVERTER_H
#define TW_MESSAGE_CONVERTER_H

#include "message/view.h"

typedef enum tw_conversion {
    /* Native, with no pickle left. A value that breaks its annotation stays what it is. */
    TW_CONVERT_EXACT,
    /* Native. Each value must fit, or become what was declared with no loss: a list a set, 5 a
     * float, a dict a struct. */
    TW_CONVERT_STRICT,
    /* The same for a stock peer, with pickles where it expects them. */
    TW_CONVERT_STOCK,
    /* Undeclared and free of any schema: a struct is an object whose state names its fields. */
    TW_CONVERT_DRAFT,
} tw_conversion;

/* For both, the writer's error is the result. It names the path of the value. */

void tw_convert_value(const tw_schema *schema, tw_conversion mode, const tw_type *type,
                      tw_value value, tw_writer *w);

/* Writes a native frame of the type `record`, or if that is NULL of whatever the value is. */
void tw_convert_to_frame(const tw_schema *schema, tw_conversion mode, const tw_type *record,
                         tw_value value, tw_writer *w);

/* The rest is for those who convert a message piece by piece. */

typedef struct tw_converter {
    const tw_schema *schema;
    tw_conversion mode;
    tw_writer *out;
    /* TW_CONVERT_STOCK: has the first say on each value, and is true if it has dealt with it. An
     * embedded value is offered unopened first, with no view. */
    bool (*for_stock)(struct tw_converter *c, const tw_type *type, tw_value value,
                      const tw_view *view);
    unsigned depth;
    bool pickles_objects; /* within a record that does */
    tw_path path;
} tw_converter;

static inline bool tw_is_wrapped(const tw_type *type)
{
    return type->owner[TW_ARRAY] && type->owner[TW_ARRAY]->kind == TW_KIND_WRAPPED;
}

static inline bool tw_must_fit(const tw_converter *c)
{
    return c->mode == TW_CONVERT_STRICT || c->mode == TW_CONVERT_STOCK;
}

/* What a stock frame had in the place of a class goes back as it came. */
static inline bool tw_convert_admits(const tw_converter *c, const tw_type *type,
                                     const tw_token *token)
{
    return tw_admits_unowned(type, token) ||
           (c->mode == TW_CONVERT_STOCK && tw_has_option(type, TW_KIND_CLASS));
}

static inline bool tw_convert_mismatch(tw_converter *c, const tw_type *type, const tw_view *view)
{
    return tw_fail_mismatch(c->out->error, 0, type, tw_view_title(view));
}

static inline bool tw_not_for_stock(tw_converter *c, tw_span what)
{
    return TW_FAIL(c->out->error, TW_ERR_UNSUPPORTED, 0,
                   "stock msgpack cannot carry %.*s here; the native format and pickle can",
                   TW_SHOW(what));
}

bool tw_convert(tw_converter *c, const tw_type *type, tw_value value);

/* converter_scalar.c. `member_of` is the qualified name of the value's class, if it is an enum's
 * member or the like, and `retyped` is false if the value was already declared as `type`. */
bool tw_convert_scalar(tw_converter *c, const tw_type *type, const tw_view *view, tw_span member_of,
                       bool retyped);

/* converter_record.c */

/* The record of the schema that a struct, an object or a dict stands for here, or NULL. */
const tw_type *tw_record_for(const tw_converter *c, const tw_type *type, const tw_view *view);

/* Moves `index` to the field with this name or attribute, trying the next one first. */
bool tw_next_field(const tw_schema *schema, const tw_type *record, const tw_token *name,
                   size_t *index, tw_path *path, tw_error *error);

/* Whether a reader of `type` takes a bare array or map for this record. */
bool tw_owns_record(const tw_type *type, const tw_type *record);

/* Opens such an array or map of `count` fields, and writes its tag. */
void tw_write_record_head(tw_writer *w, const tw_type *record, size_t count);

/* Fails if the field has no default. `m` is the message that is being converted. */
bool tw_write_default(tw_converter *c, const tw_type *record, size_t index, tw_message *m);

/* Writes the value as `record`, in a place declared as `type`, or as a frame if that is NULL. */
bool tw_convert_record(tw_converter *c, const tw_type *type, const tw_type *record,
                       const tw_view *view);

/* Whether `type`, which may be NULL, is a dataclass that is no message. Its objects may hold any
 * attributes, and one whose attributes make no record is kept as an object, with all of them. So is
 * every object of a class that chooses its state, since only the class can make fields of that. */
static inline bool tw_may_be_object(const tw_type *type)
{
    return type && type->kind == TW_KIND_RECORD &&
           (type->has_own_state ||
            (tw_detail_of(type)->pickled_by_state && !tw_detail_of(type)->is_message));
}

#endif
