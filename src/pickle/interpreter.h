/* What the names and calls of a pickle mean, decided here for every reader.
 *
 * Those by which CPython, msgspec, numpy and PyTorch rebuild their values are replaced by the
 * values. Nothing is imported or called. In the graph that results:
 *
 *   a set, a frozenset, bytes or a bytearray   is that node, in any protocol
 *   an array, a tensor or an ndarray of numbers is a TW_NODE_BUFFER, and so is a tensor's storage
 *   a dtype, a numpy number, a torch.Size or a class of pickle/classes.h that is called with its
 *   state                                      is a TW_NODE_OBJECT
 *   msgspec's rebuild(class, fields)           is a TW_NODE_STRUCT
 *   getattr(class, name)                       is a TW_NODE_MEMBER
 *   any other global                           is a TW_NODE_NAME
 *
 * Any other call stays a TW_NODE_CALL or a TW_NODE_NEW, for a reader that knows the class. */
#ifndef TW_PICKLE_INTERPRETER_H
#define TW_PICKLE_INTERPRETER_H

#include "pickle/reader.h"
#include "wire/strided.h"

/* tw_unpickle, and then the above. It changes the nodes in `u->calls` too. */
tw_node *tw_interpret_pickle(tw_unpickler *u);

/* Reads what torch.storage._load_from_bytes is given as a flat tensor. False if it is anything but
 * five pickles that call nothing, and data. Only a lack of memory is an error. */
bool tw_read_storage(tw_span blob, tw_limits limits, tw_strided *storage, tw_error *error);

#endif
