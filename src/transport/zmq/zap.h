/* The thread that tells ZeroMQ which clients may connect: a ZAP handler, of RFC 27. */
#ifndef TW_TRANSPORT_ZMQ_ZAP_H
#define TW_TRANSPORT_ZMQ_ZAP_H

#include "base/base.h"

#define TW_ZAP_DOMAIN "tokenwire"

/* Sees to it that `context` admits only the clients that the key folder allows, until the context
 * ends. A context has room for one handler, so this fails if it has any but the gate of this
 * folder, which is an absolute path. */
bool tw_open_gate(void *context, const char *folder, tw_error *error);

#endif
