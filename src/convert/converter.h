/* What the files of the converter share. See convert/convert.h. */
#ifndef TW_CONVERT_CONVERTER_H
#define TW_CONVERT_CONVERTER_H

#include "convert/convert.h"
#include "message/view.h"

typedef struct tw_converter {
    const tw_schema *schema;
    tw_conversion mode;
    tw_writer *out;
    unsigned depth;
    bool pickles_objects; /* within a record that does */
    tw_path path;
} tw_converter;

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

/* convert_scalar.c. `member_of` is the qualified name of the value's class, if it is an enum's
 * member or the like, and `retyped` is false if the value was already declared as `type`. */
bool tw_convert_scalar(tw_converter *c, const tw_type *type, const tw_view *view, tw_span member_of,
                       bool retyped);

/* convert_record.c */

/* The record of the schema that a struct, an object or a dict stands for here, or NULL. */
const tw_type *tw_record_for(const tw_converter *c, const tw_type *type, const tw_view *view);

/* Moves `index` to the field with this name or attribute, trying the next one first. */
bool tw_next_field(const tw_schema *schema, const tw_type *record, const tw_token *name,
                   size_t *index, tw_path *path, tw_error *error);

/* Fails if the field has no default. `m` is the message that is being converted. */
bool tw_write_default(tw_converter *c, const tw_type *record, size_t index, tw_message *m);

/* Writes the value as `record`, in a place declared as `type`, or as a frame if that is NULL. */
bool tw_convert_record(tw_converter *c, const tw_type *type, const tw_type *record,
                       const tw_view *view);

#endif
