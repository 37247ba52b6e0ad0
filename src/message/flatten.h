/* Spells out the short cuts of a native frame, so that views need not know them. */
#ifndef TW_MESSAGE_FLATTEN_H
#define TW_MESSAGE_FLATTEN_H

#include "wire/native.h"

/* Copies `frame` to `w` with each reference replaced by its value, and each table by a list of
 * objects. The writer's limit bounds the growth, and its error is the result. */
void tw_flatten(tw_span frame, unsigned max_depth, tw_writer *w);

#endif
