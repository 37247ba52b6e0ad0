/* The layout that a frame carries: a description of each class in it whose values mean nothing
 * without their names, which is a record, an enum or a named tuple. docs/wire-format.md has the
 * bytes. In a type table a named tuple is of the kind TW_KIND_CONTENTS. */
#ifndef TW_SCHEMA_LAYOUT_H
#define TW_SCHEMA_LAYOUT_H

#include "schema/type.h"
#include "wire/writer.h"

enum {
    TW_MAX_LAYOUT_ENTRIES = 1024,
    TW_MAX_LAYOUT_SIZE = 1 << 20,
};

typedef struct tw_layout_entry {
    tw_span name;        /* what the frame calls the class */
    tw_span description; /* of the class, and of every other that its fields declare */
} tw_layout_entry;

/* Writes the entry of `type`, which is one of `types`. A layout is entries one after another. */
void tw_write_layout_entry(tw_writer *w, const tw_types *types, const tw_type *type, tw_span name);

bool tw_read_layout_entry(tw_reader *layout, tw_layout_entry *entry);

/* Whether a layout is made of entries, and is within the limits. */
bool tw_check_layout_entries(tw_span layout, tw_error *error);

/* The description of `name` in a layout that has been checked. It has no data if there is none. */
tw_span tw_find_description(tw_span layout, tw_span name);

/* Fills an empty table with the sender's types, and returns the one that is described, or NULL with
 * an error. Every value fits them: they only say how it was written. */
tw_type *tw_read_description(tw_types *types, tw_span description, tw_error *error);

#endif
