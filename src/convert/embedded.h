/* Opens the pickles and extensions that a message holds. */
#ifndef TW_CONVERT_EMBEDDED_H
#define TW_CONVERT_EMBEDDED_H

#include "message/message.h"
#include "message/path.h"

/* The sealed value at this place, or NULL if it is an ordinary one. */
tw_sealed *tw_sealed_at(tw_value value);

/* What it holds. If that cannot be read, the result is absent and the message has the error. */
tw_value tw_unseal(tw_message *message, tw_sealed *sealed);

/* The way to each of a message's sealed values, found in one pass that opens none. They belong to
 * the message. NULL if memory is out. */
tw_path *tw_sealed_paths(tw_message *message);

static inline bool tw_is_pickled(const tw_sealed *sealed)
{
    return !sealed->is_extension || sealed->ext_type == TW_EXT_PICKLED_VALUE;
}

#endif
