/* What a router needs of its host, from channels, a schema and standard error.
 *
 * Frames go through the channels' sockets directly: a channel would validate every value of each
 * message, where a router reads a few. */
#ifndef TW_CLI_ROUTE_HOST_H
#define TW_CLI_ROUTE_HOST_H

#include <tokenwire/channel.h>
#include <zmq.h>

#include "router/router.h"

typedef struct route_host {
    tw_router_io io;
    const tw_schema *schema;
    tw_format format; /* that its peers read */
    void *context;
    struct open_channel *channels;
    zmq_msg_t received;

    /* The last frame that was made native, and its source if that is in the peers' format. */
    tw_span translation, original;
    void *outgoing; /* the last frame that was made for a peer */
} route_host;

/* Takes the format from the environment. Close the host either way. */
bool route_host_open(route_host *host, const tw_schema *schema, tw_error *error);

/* Returns a socket that lasts until the host is closed, or NULL. */
void *route_host_socket(route_host *host, tw_pattern pattern, bool binds, const char *endpoint,
                        tw_error *error);

/* Waits a little for what was sent to leave. */
void route_host_close(route_host *host);

#endif
