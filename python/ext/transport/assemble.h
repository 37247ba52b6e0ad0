/* The one copy of a large buffer that is sent.
 *
 * The encoder writes a *draft*: a frame in which each large buffer is a `pooled` form whose token
 * is its number. Its bytes stay at their *source*, until tokenwire/_pool.py has chosen a slot or
 * the frame for them. A source is an object with the buffer protocol, or else a function. That is
 * given a memoryview of the room, and either fills it, or returns such an object. */
#ifndef TW_EXT_TRANSPORT_ASSEMBLE_H
#define TW_EXT_TRANSPORT_ASSEMBLE_H

#include "module.h"

/* `total` is the bytes of all the message's buffers. False with an exception set. Other threads run
 * meanwhile. */
bool copy_from_source(PyObject *source, uint8_t *room, size_t size, size_t total);

#endif
