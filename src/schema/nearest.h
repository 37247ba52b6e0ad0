/* What a misspelt name was probably meant to be, for error messages. */
#ifndef TW_SCHEMA_NEAREST_H
#define TW_SCHEMA_NEAREST_H

#include "schema/type.h"

/* The name of the record's field that the fewest edits make of `name`. "none" if it has none. */
const char *tw_nearest_field(const tw_type *record, tw_span name);

#endif
