/* Tells ZeroMQ which clients may connect: a ZAP handler, of RFC 27. */
#ifndef TW_TRANSPORT_ZMQ_ZAP_H
#define TW_TRANSPORT_ZMQ_ZAP_H

#include "base/base.h"

#define TW_ZAP_DOMAIN "tokenwire"

/* Sees to it that `context` admits only the clients that the key folder allows, until the context
 * ends. A context has room for one handler, so this fails if it has any but ours for this folder,
 * which is an absolute path. */
bool tw_zap_start(void *context, const char *folder, tw_error *error);

/* Has the last word on a client. `is_allowed` is the key folder's. */
typedef bool tw_zap_judge(void *user, tw_span domain, tw_span address, bool is_allowed);

/* The handler's loop, for a caller with a thread and a bound ZMQ_REP socket of its own. It returns
 * when the context ends. `judge` may be NULL. */
void tw_zap_serve(void *socket, const char *folder, tw_zap_judge *judge, void *user);

#endif
