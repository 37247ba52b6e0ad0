/* Where the two ends of an ipc:// endpoint meet, and whom they admit there.
 *
 * Plain ZeroMQ peers meet at the endpoint itself. Links meet at an abstract Unix address, which
 * leaves no file behind. It is made from the identity of the endpoint's file, so every path to that
 * file gives the same one, and each bind another. An abstract address has no permissions, so both
 * ends judge the other's credentials by that file.
 *
 * The functions return a socket that does not block, or -1 with errno set. */
#ifndef TW_TRANSPORT_LINK_ADDRESS_H
#define TW_TRANSPORT_LINK_ADDRESS_H

#include "base/base.h"

/* What the end that has bound is. A sender must know of a limit before its first frame. */
typedef enum tw_service {
    TW_SERVICE_PULL,
    TW_SERVICE_LIMITED_PULL,
    TW_SERVICE_PUSH,
} tw_service;

/* Whether it is an ipc:// endpoint with a name that a socket can have. */
bool tw_address_is_local(const char *endpoint);

/* Binds the endpoint itself, and does not listen yet. It replaces a file at which nobody listens.
 */
int tw_address_bind(const char *endpoint);

/* Connects to the endpoint itself. */
int tw_address_probe(const char *endpoint);

/* A number that changes each time that the endpoint is bound, unless it is an abstract one. */
uint64_t tw_address_binding(const char *endpoint);

/* The endpoint must have been bound. */
int tw_address_listen(const char *endpoint, tw_service service);

/* The listener must be the owner of the endpoint's file, this user, or root. */
int tw_address_dial(const char *endpoint, tw_service service);

/* The next connection by a user who may write to the endpoint's file. */
int tw_address_accept(int listener, const char *endpoint);

#endif
