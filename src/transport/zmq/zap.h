/* Tells ZeroMQ which clients may connect: a ZAP handler, of RFC 27. */
#ifndef TW_TRANSPORT_ZMQ_ZAP_H
#define TW_TRANSPORT_ZMQ_ZAP_H

#include "base/base.h"

#define TW_ZAP_DOMAIN "tokenwire"

/* Gives the socket our domain, unless it has one. */
bool tw_zap_ensure_domain(void *socket);

/* Has the last word on each client that comes over the network. The handler's thread calls it. */
typedef struct tw_zap_judge {
    /* `is_allowed` says whether the key folder allows the client. */
    bool (*admits)(void *user, tw_span domain, tw_span address, bool is_allowed);
    void (*release)(void *user);
    void *user;
} tw_zap_judge;

/* Sees to it that `context` admits only the clients that the key folder allows, until the context
 * ends. `folder` is an absolute path. The first call for a context starts the handler's thread.
 *
 * A context has room for one handler. So this fails if it has any but ours for this folder, or one
 * without a judge when a judge is given. A zeroed `judge` is none. Any other is released once: when
 * the context ends if this call started the handler, and otherwise before the call returns. */
bool tw_zap_start(void *context, const char *folder, tw_zap_judge judge, tw_error *error);

#endif
