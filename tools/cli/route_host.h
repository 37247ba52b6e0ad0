/* What a router needs of its host, from a ZeroMQ context, a schema and standard error. */
#ifndef TW_CLI_ROUTE_HOST_H
#define TW_CLI_ROUTE_HOST_H

#include "router/host.h"

typedef struct route_host {
    tw_host base;
    const tw_schema *schema;
    tw_format format; /* that its peers read */
    void *context;

    /* The last frame that was made native, and its source if that is in the peers' format. */
    tw_span translation, original;
    void *outgoing; /* the last frame that was made for a peer */
} route_host;

/* Takes the format from the environment. Close the host either way, after its sockets. */
bool route_host_open(route_host *host, const tw_schema *schema, unsigned timeout, tw_error *error);

void route_host_close(route_host *host);

/* A TW_PULL link, or a TW_PUSH one that keeps track of its frames. NULL on an error. */
tw_socket *route_host_socket(const route_host *host, tw_pattern pattern, bool binds,
                             const char *address, tw_error *error);

#endif
