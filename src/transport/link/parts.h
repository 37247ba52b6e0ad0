/* A message of several parts, as ZeroMQ has them, packed into one frame.
 *
 * A link carries the packed frame, so such a message too arrives whole, and at one receiver. Inside
 * a link, the `more` of a frame means that it is packed. Each part is its size and its bytes. */
#ifndef TW_TRANSPORT_LINK_PARTS_H
#define TW_TRANSPORT_LINK_PARTS_H

#include "base/base.h"

/* Appends a part to `packed`, which is on the heap or zeroed. False if out of memory. */
bool tw_parts_add(tw_span *packed, tw_span part);

/* Takes the next part off `rest`, which is empty after the last. A damaged one takes all of it. */
tw_span tw_parts_take(tw_span *rest);

#endif
