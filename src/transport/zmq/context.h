/* ZeroMQ's contexts, each of which has two threads. */
#ifndef TW_TRANSPORT_ZMQ_CONTEXT_H
#define TW_TRANSPORT_ZMQ_CONTEXT_H

#include "base/error.h"

/* libzmq aborts the process if it cannot get a descriptor for itself. So this fails unless there
 * are enough for a context, a socket and its monitor. */
bool tw_zmq_check_descriptors(tw_error *error);

/* NULL on an error. End it after its sockets; that waits for them to linger. */
void *tw_zmq_start(tw_error *error);
void tw_zmq_end(void *context);

/* The one context that the process's channels share. It ends with its last user. */
void *tw_zmq_share_context(tw_error *error);
void tw_zmq_unshare_context(void);

#endif
