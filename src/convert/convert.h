/* Writes a value as msgpack of a declared type. This is the one place that knows how each kind of
 * value is laid out: pickles, JSON and builders all make a draft, and have it converted. */
#ifndef TW_CONVERT_CONVERT_H
#define TW_CONVERT_CONVERT_H

#include "message/message.h"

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

/* For all three, the writer's error is the result. It names the path of the value. */

void tw_convert_value(const tw_schema *schema, tw_conversion mode, const tw_type *type,
                      tw_value value, tw_writer *w);

/* Writes a native frame of the type `record`, or if that is NULL of whatever the value is. */
void tw_convert_to_frame(const tw_schema *schema, tw_conversion mode, const tw_type *record,
                         tw_value value, tw_writer *w);

void tw_convert_to_stock(tw_message *message, tw_writer *w);

#endif
