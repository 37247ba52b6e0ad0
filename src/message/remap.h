/* Rewrites a frame whose layout is not ours into one whose layout is: see schema/mapping.h. */
#ifndef TW_MESSAGE_REMAP_H
#define TW_MESSAGE_REMAP_H

#include "schema/schema.h"

/* The result has no layout and no shared values, and has yet to be validated. The writer's error is
 * the result, and names the path of the value. */
void tw_remap_frame(const tw_schema *schema, tw_span frame, tw_writer *w);

#endif
