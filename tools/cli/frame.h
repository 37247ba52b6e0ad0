/* A frame with its circumstances, and the JSON object that stands for it. */
#ifndef TW_CLI_FRAME_H
#define TW_CLI_FRAME_H

#include <jansson.h>
#include <tokenwire/message.h>

#include "record/format.h"

typedef struct frame {
    const char *file; /* for a tap, the endpoint */
    uint64_t index, offset;
    tw_entry entry;
    const char *process; /* NULL in a .frames file, whose entries have nothing but their data */
    uint32_t pid;
    const tw_schema *schema;
    tw_message *message; /* NULL if it was not decoded */
} frame;

/* "sent" or "received". */
const char *direction_name(tw_entry_kind kind);

/* What "$type" says: the name of the struct, the object's class, or a word such as "list". */
tw_span type_name_of(tw_message *message);

/* Prints the frame's object on a line, with "$meta" if asked. */
bool print_frame(const frame *f, bool with_meta, tw_error *error);

/* The reverse. It changes `object`. NULL on an error. */
tw_message *message_from_json(const tw_schema *schema, json_t *object, tw_error *error);

/* Says on standard error which frame it is, and what is wrong with it. */
void complain_of_frame(const frame *f, const char *what);

#endif
