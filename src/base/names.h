/* A hash table from names to a pointer or a number. Entries are never removed. */
#ifndef TW_BASE_NAMES_H
#define TW_BASE_NAMES_H

#include "base/arena.h"

typedef struct tw_named {
    tw_span name; /* the table's copy, with a terminator after it */
    union {
        void *pointer;
        uint64_t number;
    };
} tw_named;

/* A zeroed table is empty and ready. */
typedef struct tw_names {
    tw_named *slots;
    size_t count, capacity;
    uint64_t key; /* of its hashes, so that a peer cannot choose names that collide */
    tw_arena texts;
} tw_names;

/* Entries are valid until the next is added. Their names last until the reset. */

/* NULL if the name is not there. */
tw_named *tw_names_find(const tw_names *names, tw_span name);

/* Finds the entry, or adds one whose value is zero. NULL if out of memory. */
tw_named *tw_names_add(tw_names *names, tw_span name);

/* Frees everything and leaves the table empty. */
void tw_names_reset(tw_names *names);

#endif
