/* The pickles, extensions and tables in a message. Each is opened when it is first read, so a
 * program that never looks at a column of statistics never pays for it. */
#ifndef TW_MESSAGE_EMBEDDED_H
#define TW_MESSAGE_EMBEDDED_H

#include "schema/schema.h"

typedef struct tw_embedded {
    const uint8_t *at; /* the value in the body */
    tw_span content;
    bool is_extension;
    bool is_raw; /* an extension that is declared as one, so its number means nothing to us */
    int8_t ext_type;
    size_t group;   /* the pickled values of one field of one message share a memo */
    tw_span opened; /* an undeclared value on the heap; empty until it is needed */
} tw_embedded;

static inline bool tw_is_pickled(const tw_embedded *embedded)
{
    return !embedded->is_extension ||
           (embedded->ext_type == TW_EXT_PICKLED_VALUE && !embedded->is_raw);
}

/* In the order of their places. A zeroed list is empty and ready. */
typedef struct tw_embedded_list {
    tw_embedded *items;
    size_t count, capacity;
} tw_embedded_list;

bool tw_embedded_add(tw_embedded_list *list, tw_embedded embedded, tw_error *error);

/* NULL if none is at this place. */
tw_embedded *tw_embedded_find(const tw_embedded_list *list, const uint8_t *at);

/* Keeps what `w` has written on the heap as the opened value. Takes that memory in any case. */
void tw_embedded_keep(tw_embedded *embedded, tw_writer *w);

void tw_embedded_reset(tw_embedded_list *list);

#endif
