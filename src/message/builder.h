/* A builder writes a draft: undeclared values, in the order in which they were put. Finishing it
 * converts the draft to the declared type, which is where every check happens. */
#ifndef TW_MESSAGE_BUILDER_H
#define TW_MESSAGE_BUILDER_H

#include <tokenwire/builder.h>

#include "message/message.h"

/* A container whose head is written when its count is known. */
typedef struct tw_level {
    size_t head;  /* offset in the draft */
    size_t count; /* values, keys included */
    tw_family family;
} tw_level;

struct tw_builder {
    const tw_schema *schema;
    const tw_type *record; /* NULL for a single value */
    tw_writer draft;
    tw_error error;
    tw_level *levels; /* the first stands for the frame */
    size_t depth, capacity;
};

/* Converts a draft frame as tw_builder_finish does. An error is the writer's. */
tw_message *tw_finish_draft(const tw_schema *schema, const tw_type *record, tw_writer *draft);

#endif
