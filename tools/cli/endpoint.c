#include "cli/endpoint.h"

#include <errno.h>
#include <sys/stat.h>

#include "transport/zmq/curve.h"

static bool set_option(const endpoint *e, int option, int value)
{
    return zmq_setsockopt(e->socket, option, &value, sizeof value) == 0;
}

bool endpoint_fail(const endpoint *e, const char *action, tw_error *error)
{
    int code = zmq_errno();
    return TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot %s %s: %s", action, e->address,
                   code == EAGAIN ? "no peer took the frame in time" : zmq_strerror(code));
}

/* To bind an ipc endpoint, ZeroMQ deletes whatever has its path. An empty file may go: that is how
 * SGLang reserves a name. */
static bool would_destroy_file(const char *address)
{
    static const char scheme[] = "ipc://";
    struct stat status;
    return strncmp(address, scheme, strlen(scheme)) == 0 &&
           lstat(address + strlen(scheme), &status) == 0 && status.st_size > 0;
}

bool endpoint_open(endpoint *e, int type, const char *argument, int timeout, tw_error *error)
{
    bool binds = argument[0] == '@';
    *e = (endpoint){.address = argument + binds};
    if (binds && would_destroy_file(e->address))
        tw_error_set(error, TW_ERR_ARGUMENT, 0, "binding %s would delete a file", e->address);
    if (error->status != TW_OK)
        return false;

    e->context = zmq_ctx_new();
    e->socket = e->context ? zmq_socket(e->context, type) : NULL;
    if (e->socket && !tw_secure(e->context, e->socket, binds, e->address, error))
        return false;
    return (e->socket && set_option(e, ZMQ_IMMEDIATE, type == ZMQ_PUSH) &&
            set_option(e, ZMQ_IPV6, strchr(e->address, '[') != NULL) &&
            set_option(e, ZMQ_SNDTIMEO, timeout) && set_option(e, ZMQ_RCVTIMEO, timeout) &&
            (binds ? zmq_bind : zmq_connect)(e->socket, e->address) == 0) ||
           endpoint_fail(e, binds ? "bind" : "connect to", error);
}

void endpoint_close(endpoint *e, int linger)
{
    if (e->socket) {
        (void)set_option(e, ZMQ_LINGER, linger);
        (void)zmq_close(e->socket);
    }
    while (e->context && zmq_ctx_term(e->context) != 0 && zmq_errno() == EINTR)
        continue;
}
