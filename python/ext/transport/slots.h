/* Frames and their slots, between C and Python. See tokenwire/_pooled_frame.py. */
#ifndef TW_EXT_TRANSPORT_SLOTS_H
#define TW_EXT_TRANSPORT_SLOTS_H

#include "module.h"
#include "shm/slot.h"

/* A Slot, which takes the file in any case. */
PyObject *wrap_slot(const module_state *state, tw_slot_file *file);

/* What a frame calls a Slot. */
tw_slot_ref ref_of_slot(PyObject *slot);

/* Bytes, or a PooledFrame that has taken the slots. */
PyObject *wrap_frame(const module_state *state, tw_span bytes, tw_slots slots);

/* The slots of a PooledFrame, or none of anything else. `slots` must point to room for
 * TW_MAX_SLOTS. They last as long as `*owner`, which is a new reference or NULL. */
bool unwrap_slots(const module_state *state, PyObject *frame, tw_slots *slots, PyObject **owner);

#endif
