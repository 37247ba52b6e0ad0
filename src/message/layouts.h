/* Layouts in the C library: ours in the frames that it writes, and a sender's in those it reads. */
#ifndef TW_MESSAGE_LAYOUTS_H
#define TW_MESSAGE_LAYOUTS_H

#include "schema/schema.h"

/* Gives a layout to the native frame that `w` has written, if the schema's frames have them. For a
 * class that the schema lacks it takes the entry in `source`, a layout that may be empty. */
void tw_describe_frame(const tw_schema *schema, tw_span source, tw_writer *w);

/* The mapping from a description to one of the schema's types, or NULL with an error. If the schema
 * has no room to keep it, `*own` is set to it too, and is the caller's to free. */
const tw_mapping *tw_schema_mapping(const tw_schema *schema, tw_span description,
                                    const tw_type *ours, tw_mapping **own, tw_error *error);

/* Whether every class in a frame's layout that may be one of ours is laid out as ours. If not, or
 * on an error, it is false. */
bool tw_layout_agrees(const tw_schema *schema, tw_span layout, tw_error *error);

/* The only type of the schema with the last part of this name, or NULL. */
const tw_type *tw_find_moved(const tw_schema *schema, tw_span qualified);

#endif
