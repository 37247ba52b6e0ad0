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

#endif
