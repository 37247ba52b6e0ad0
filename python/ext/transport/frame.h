/* Frames between C and Python. A small frame is bytes. A large one, or one that has slots, is a
 * Frame, which goes to a socket and comes from one with no copy. */
#ifndef TW_EXT_TRANSPORT_FRAME_H
#define TW_EXT_TRANSPORT_FRAME_H

#include "module.h"
#include "transport/transport.h"

/* Bytes or a Frame. It takes a frame that a socket has received, in any case. */
PyObject *wrap_received(const module_state *state, tw_frame *frame);

/* A Frame of the first `size` bytes of a block, which it takes in any case. `slots` is a tuple of
 * at most TW_MAX_SLOTS Slots. */
PyObject *wrap_block(const module_state *state, tw_block *block, size_t size, PyObject *slots);

/* Any object with the buffer protocol, as a socket takes it. */
typedef struct outgoing_frame {
    tw_frame frame;
    Py_buffer view;
    tw_slot_file files[TW_MAX_SLOTS];
} outgoing_frame;

/* On success the caller releases `out->view`, and the frame lasts until then. */
bool unwrap_frame(const module_state *state, PyObject *object, outgoing_frame *out);

#endif
