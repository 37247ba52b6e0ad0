/* A table of names that forgets the old ones, so that its memory is bounded however many are added.
 *
 * It is two tables. Names go into the newer one, and when that is full it replaces the older one.
 */
#ifndef TW_BASE_RECENT_NAMES_H
#define TW_BASE_RECENT_NAMES_H

#include "base/names.h"

/* A zeroed table is empty and ready. */
typedef struct tw_recent_names {
    tw_names newer, older;
    size_t newer_bytes;
} tw_recent_names;

/* Returns the name's entry, for the caller to set, or NULL if out of memory. The table holds at
 * least the last `keep` names, or as many of them as fit in 256 bytes for each. */
tw_named *tw_recent_names_add(tw_recent_names *names, tw_span name, size_t keep);

/* Returns the name's latest entry, or NULL if it was never added or has been forgotten. */
tw_named *tw_recent_names_find(const tw_recent_names *names, tw_span name);

/* Frees everything and leaves the table empty. */
void tw_recent_names_reset(tw_recent_names *names);

#endif
