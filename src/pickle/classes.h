/* The classes whose pickles are known to do nothing but build an object. */
#ifndef TW_PICKLE_CLASSES_H
#define TW_PICKLE_CLASSES_H

#include "schema/schema.h"

/* A class of the standard library, msgspec, PyTorch or Pillow; an enum of the schema, or one of the
 * classes that it lists. For any other name, `as` is TW_PICKLED_NEVER. `schema` may be NULL. */
tw_class tw_find_class(const tw_schema *schema, tw_span qualified);

#endif
