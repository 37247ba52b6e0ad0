/* TOKENWIRE_CURVE: encrypts and authenticates a socket's TCP endpoints. */
#ifndef TW_TRANSPORT_ZMQ_CURVE_H
#define TW_TRANSPORT_ZMQ_CURVE_H

#include "base/base.h"

typedef enum tw_key_use {
    TW_KEYS_NONE,
    TW_KEYS_ELSEWHERE, /* there are keys, but this endpoint is on the host and needs none */
    TW_KEYS_IN_USE,
} tw_key_use;

/* Call it before each bind or connect, since ZeroMQ gives an endpoint the options of that moment.
 * It does nothing unless the variable is set. If it fails, the endpoint must not be used. */
bool tw_secure(void *context, void *socket, bool binds, const char *endpoint, tw_key_use *keys,
               tw_error *error);

/* The same with a given key folder, for an endpoint that is neither ipc:// nor inproc://. A socket
 * that binds keeps its ZAP domain, if it has one. */
bool tw_secure_with(const char *folder, void *context, void *socket, bool binds,
                    const char *endpoint, tw_error *error);

#endif
