/* One ipc:// endpoint of a link: finds its peers, and leaves the plain ones to ZeroMQ.
 *
 * The end that binds listens for both kinds, and starts ZeroMQ only when a plain peer has come. The
 * end that connects dials the link's address. It turns to ZeroMQ, for good, only if a ZeroMQ socket
 * has greeted it at the endpoint itself and the link's address is not there after that. */
#ifndef TW_TRANSPORT_LINK_ENDPOINT_H
#define TW_TRANSPORT_LINK_ENDPOINT_H

#include "transport/link/end.h"

typedef struct tw_endpoint {
    tw_link_end *end;
    uint32_t tag;
    bool binds;
    bool is_plain; /* ZeroMQ has been given the endpoint */
    int socket;    /* that is bound to the endpoint itself, or that awaits a greeting from there */
    int listener;  /* at the link's address */
    tw_dial dial;  /* of which the end that binds uses only `due`, while it accepts nobody */
    bool has_limited_peer;     /* at the last dial */
    uint64_t refusing_binding; /* of the endpoint, at which the refusals were counted */
    char name[];
} tw_endpoint;

/* Binds the endpoint, or gets ready to dial it. One that binds and `is_plain` is given to ZeroMQ
 * at once. NULL on an error. */
tw_endpoint *tw_endpoint_open(tw_link_end *end, bool binds, const char *name, bool is_plain,
                              uint32_t tag, tw_error *error);

/* The next connection with a link, or -1. An alarm or an event follows when it is worth another
 * try. Unless it `is_urgent`, it keeps a pause between its dials. */
int tw_endpoint_meet(tw_endpoint *e, bool is_urgent);

/* Accepts nobody for a moment. */
void tw_endpoint_pause(tw_endpoint *e);

/* Gives the endpoint to ZeroMQ, and meets no more links. */
bool tw_endpoint_withdraw(tw_endpoint *e, tw_error *error);

/* In a forked child it also closes the socket that it has given to ZeroMQ. */
void tw_endpoint_close(tw_endpoint *e, bool is_inherited);

#endif
