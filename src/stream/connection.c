#include "stream/connection.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

tw_connection tw_connection_open(int socket)
{
    return (tw_connection){fcntl(socket, F_DUPFD_CLOEXEC, 0)};
}

tw_span tw_connection_write(tw_connection connection, tw_span bytes)
{
    if (connection.descriptor < 0)
        return bytes;
    const ssize_t sent =
        send(connection.descriptor, bytes.data, bytes.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent > 0 ? (tw_span){bytes.data + sent, bytes.size - (size_t)sent} : bytes;
}

void tw_connection_close(tw_connection *connection)
{
    if (connection->descriptor >= 0)
        (void)close(connection->descriptor);
    *connection = TW_NO_CONNECTION;
}
