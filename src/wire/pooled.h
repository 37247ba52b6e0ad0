/* Copies a native frame, and puts something else in the place of each `pooled` form: its bytes, or
 * another such form. */
#ifndef TW_WIRE_POOLED_H
#define TW_WIRE_POOLED_H

#include "wire/buffer.h"

enum {
    TW_MOST_GROWTH = 16, /* of a frame for each form, apart from the bytes that take its place */
    TW_BUFFER_ALIGNMENT = 8,
};

typedef struct tw_pooled_copy {
    tw_reader in;
    tw_writer *out;
    const uint8_t *copied; /* where the input goes on */
    const uint8_t *shape;  /* of the latest form's buffer, if the frame is well formed */
    const uint8_t *form;
} tw_pooled_copy;

/* `stays_pooled` says whether the copy will have such forms too. Errors go to the writer. */
tw_pooled_copy tw_pooled_begin(tw_span frame, bool stays_pooled, tw_writer *out);

/* Finds the next form, for the caller to replace. False at the end or on an error. */
bool tw_pooled_next(tw_pooled_copy *c, tw_slot_part *part);

void tw_pooled_replace(tw_pooled_copy *c, tw_slot_part part);

/* Returns where to put the bytes, or NULL on an error. Those of a large buffer start at a multiple
 * of TW_BUFFER_ALIGNMENT in the frame, so that a receiver can use them where they are. */
uint8_t *tw_pooled_make_room(tw_pooled_copy *c, size_t size);

/* Copies the rest, and finishes the writer. */
bool tw_pooled_finish(tw_pooled_copy *c);

#endif
