/* The two frames that a sender gives ZeroMQ to move its traffic to a pipe. Their receiver, which
 * has asked for them by offering a link, passes neither on.
 *
 * The first shows each side that its peers on the pipe and on ZeroMQ are one and the same: it has
 * the pipe's id, and a secret that the receiver writes into the ring. Once the sender sees that,
 * the second follows the last frame that ZeroMQ carries, and lets the receiver start on the ring.
 */
#ifndef TW_TRANSPORT_LINK_MARKER_H
#define TW_TRANSPORT_LINK_MARKER_H

#include "base/base.h"

#define TW_MARKER_MAGIC "\xc1tokenwire link" /* no msgpack or pickle starts so */

typedef struct tw_marker {
    char magic[sizeof TW_MARKER_MAGIC];
    uint64_t id;
    uint64_t secret; /* 0 in the second */
} tw_marker;

static inline bool tw_is_marker(tw_span frame)
{
    return frame.size == sizeof(tw_marker) &&
           memcmp(frame.data, TW_MARKER_MAGIC, sizeof TW_MARKER_MAGIC) == 0;
}

#endif
