/* A hold on a client's socket, which belongs to someone else's HTTP server.
 *
 * The server may close its descriptor at any time, and the kernel gives that number to the next
 * client. A connection therefore has a descriptor of its own for the same socket, so that whatever
 * it writes can reach no other client. The socket stays open until the connection is closed too. */
#ifndef TW_STREAM_CONNECTION_H
#define TW_STREAM_CONNECTION_H

#include "base/base.h"

typedef struct tw_connection {
    int descriptor;
} tw_connection;

/* A connection that is not open takes no bytes. */
#define TW_NO_CONNECTION ((tw_connection){-1})

/* `socket` stays the caller's. The result is not open if the process has no descriptor to spare. */
tw_connection tw_connection_open(int socket);

/* Writes as much as the socket takes at once, and returns the rest. It never blocks, and raises no
 * signal. If the client has gone, all is left over: the socket's owner finds out when it writes. */
tw_span tw_connection_write(tw_connection connection, tw_span bytes);

/* It is safe to repeat. */
void tw_connection_close(tw_connection *connection);

#endif
