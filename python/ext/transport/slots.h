/* The Slot type: a slot of shared memory, as Python holds it. */
#ifndef TW_EXT_TRANSPORT_SLOTS_H
#define TW_EXT_TRANSPORT_SLOTS_H

#include "module.h"
#include "shm/slot.h"

/* A Slot, which takes the file in any case. */
PyObject *wrap_slot(const module_state *state, tw_slot_file *file);

/* It lasts as long as the Slot. */
const tw_slot_file *file_of_slot(PyObject *slot);

/* The writable bytes of a part that the slot has, for a tensor or an array to keep. The slot can no
 * longer be sent. It gives out no more bytes than it has, and returns None when asked to. */
PyObject *claim_part(PyObject *slot, tw_slot_part part);

#endif
