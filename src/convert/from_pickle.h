/* Rewrites a pickle as native msgpack. Nothing that it names is imported or called: a call that is
 * not known to rebuild a struct, an enum or a buffer becomes an object with that name. */
#ifndef TW_CONVERT_FROM_PICKLE_H
#define TW_CONVERT_FROM_PICKLE_H

#include "pickle/reader.h"
#include "schema/schema.h"

/* For both, the writer's error is the result. */

/* Writes a whole frame. */
void tw_pickle_to_frame(const tw_schema *schema, tw_span pickle, tw_writer *w);

/* Writes the unpickler's next pickle as an undeclared value. Returns what that took, in values or
 * in bytes, whichever is more. That can be far more than was written. */
size_t tw_pickle_to_value(const tw_schema *schema, tw_unpickler *u, tw_writer *w);

#endif
