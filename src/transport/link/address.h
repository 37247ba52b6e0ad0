/* Where the two ends of an ipc:// endpoint meet, and whom they admit there.
 *
 * The address is an abstract Unix one, so it leaves no file behind. It is made from the identity of
 * the endpoint's file, so every path to that file gives the same one, and each bind another. An
 * abstract address has no permissions, so both ends judge the other's credentials by that file. */
#ifndef TW_TRANSPORT_LINK_ADDRESS_H
#define TW_TRANSPORT_LINK_ADDRESS_H

#include "base/base.h"

typedef enum tw_service {
    TW_SERVICE_PULL, /* a link, offered by the end that has bound */
    TW_SERVICE_PUSH,
    TW_SERVICE_SLOTS, /* slots for frames that ZeroMQ carries, offered by their receiver */
} tw_service;

/* These return a socket that does not block, or -1. The endpoint must have been bound. */
int tw_address_listen(const char *endpoint, tw_service service);

/* The listener must be the owner of the endpoint's file, this user, or root. */
int tw_address_dial(const char *endpoint, tw_service service);

/* The next connection by a user who may write to the endpoint's file, or -1 with errno set. */
int tw_address_accept(int listener, const char *endpoint);

#endif
