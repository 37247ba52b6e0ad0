/* ZeroMQ's contexts, each of which has two threads. */
#ifndef TW_TRANSPORT_ZMQ_CONTEXT_H
#define TW_TRANSPORT_ZMQ_CONTEXT_H

#include "base/error.h"

/* libzmq aborts the process if it cannot get a descriptor for itself. So this fails unless there
 * are enough for a context, a socket and its monitor. */
bool tw_zmq_check_descriptors(tw_error *error);

/* The one context that the process's channels share. It ends with its last user, and that
 * waits for its sockets to linger. NULL on an error. */
void *tw_zmq_share_context(tw_error *error);
void tw_zmq_unshare_context(void);
bool tw_zmq_is_shared_context(const void *context);

#endif
