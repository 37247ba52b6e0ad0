/* The memory of a large frame, in which the tensors and arrays that it brought go on living.
 *
 * Each of those owns a Piece of it. The memory lasts until the frame and all its pieces are gone.
 * A program may keep one small array out of a huge message, so the pages between the remaining
 * pieces are given back to the system once they are most of the memory.
 *
 * All of this is under the interpreter lock. */
#ifndef TW_EXT_TRANSPORT_FRAME_MEMORY_H
#define TW_EXT_TRANSPORT_FRAME_MEMORY_H

#include <sys/queue.h>

#include "module.h"
#include "transport/transport.h"

typedef struct frame_memory {
    tw_frame frame;    /* with no slots. Its owner or its block has the bytes, */
    Py_buffer adopted; /* or else this has */
    bool is_private;   /* nobody else has the bytes, so they may be written to */

    bool is_abandoned;                    /* only pieces are left */
    TAILQ_HEAD(piece_list, piece) pieces; /* in the order of their addresses */
    size_t used, resident;                /* bytes: of the pieces, and not yet given back */
} frame_memory;

/* One with no bytes, for the caller to fill in. NULL with an exception set. */
frame_memory *frame_memory_new(void);

/* A Piece, or None if those bytes cannot be one. Pieces must be asked for in order, so that no two
 * of them overlap. */
PyObject *frame_memory_lend(const module_state *state, frame_memory *memory, size_t offset,
                            size_t size);

/* The frame's holder has done with it. NULL is fine. */
void frame_memory_abandon(frame_memory *memory);

#endif
