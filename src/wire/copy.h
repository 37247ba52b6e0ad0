/* Copies values out of a native frame. A table becomes a list of objects, since a row cannot stand
 * outside its table and an object can. */
#ifndef TW_WIRE_COPY_H
#define TW_WIRE_COPY_H

#include "wire/cursor.h"

/* Copies the next value, with each `ref` replaced by what it stands for. */
bool tw_copy_expanded(tw_wire_cursor *c, tw_writer *w);

/* The same for a whole frame. One that expands past the limits is refused before it takes any
 * memory. The writer's error is the result. */
void tw_expand_frame(tw_span frame, tw_limits limits, tw_writer *w);

/* An excerpt is a frame made of parts of another. A `ref` means nothing without its `shared` form,
 * which may stay behind, so each excerpt gets every shared value that it needs where it first uses
 * it. This starts one, in an empty writer, with a header that `count` values follow. */
static inline void tw_begin_excerpt(tw_index *index, uint64_t fingerprint, size_t count,
                                    tw_writer *w)
{
    index->excerpt++;
    tw_write_header(w, fingerprint, count);
}

/* Copies the next value into the excerpt, and flags its header if it shares or pools anything. */
bool tw_copy_to_excerpt(tw_wire_cursor *c, tw_writer *w);

#endif
