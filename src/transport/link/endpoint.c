#include "transport/link/endpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "transport/link/address.h"
#include "transport/zmq/socket.h"

enum {
    LONGEST_PAUSE_MS = 100, /* between dials, as in ZeroMQ */
    ACCEPT_PAUSE_MS = 10,
    MOST_REFUSALS = 5, /* after which a listener is taken not to want this end */
};

static void close_watched(int *fd)
{
    tw_watcher_forget(*fd);
    tw_close(fd);
}

static bool watch(const tw_endpoint *e, int fd)
{
    return tw_watcher_watch(&e->end->watched, fd, EPOLLET, e->tag);
}

static bool give_to_zmq(tw_endpoint *e, tw_error *error)
{
    tw_link_end *end = e->end;
    if (e->is_plain)
        return true;
    if (!e->binds)
        close_watched(&e->socket);
    if (!tw_end_open_zmq(end, error) ||
        !tw_zmq_attach_local(end->zmq, e->socket, e->name, end->has_key_folder, error))
        return false;
    tw_watcher_forget(e->socket);
    e->is_plain = true;
    tw_end_have_watcher_send(end);
    tw_watcher_alarm(&end->watched, 0);
    return tw_end_watch_zmq(end, error);
}

/* Opening and closing */

/* The link's address comes before the endpoint takes connections, so a peer that finds the second
 * finds the first. If there can be no such address, all peers are plain. */
static bool bind_both(tw_endpoint *e, bool is_plain, tw_error *error)
{
    const tw_link_end *end = e->end;
    const tw_service service = end->options.pattern == TW_PUSH ? TW_SERVICE_PUSH
                               : end->limit                    ? TW_SERVICE_LIMITED_PULL
                                                               : TW_SERVICE_PULL;
    if (!tw_check_bindable(e->name, error))
        return false;
    e->socket = tw_address_bind(e->name);
    if (e->socket >= 0 && !is_plain)
        e->listener = tw_address_listen(e->name, service);
    if (e->socket < 0 || listen(e->socket, SOMAXCONN) != 0 ||
        (e->listener >= 0 && !(watch(e, e->listener) && watch(e, e->socket))))
        return TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot bind %s: %s", e->name, strerror(errno));
    return e->listener >= 0 || give_to_zmq(e, error);
}

/* The program may change its folder, and each dial looks for the endpoint's file. */
static tw_endpoint *with_full_name(const char *name)
{
    const char *path = name + strlen("ipc://");
    char *folder = *path == '/' || *path == '@' ? NULL : getcwd(NULL, 0);
    const size_t size = strlen(name) + (folder ? strlen(folder) + 1 : 0) + 1;
    tw_endpoint *e = calloc(1, sizeof *e + size);
    if (e && folder)
        (void)snprintf(e->name, size, "ipc://%s/%s", folder, path);
    if (e && !tw_address_is_local(e->name)) /* or it has become too long */
        memcpy(e->name, name, strlen(name) + 1);
    free(folder);
    return e;
}

tw_endpoint *tw_endpoint_open(tw_link_end *end, bool binds, const char *name, bool is_plain,
                              uint32_t tag, tw_error *error)
{
    tw_endpoint *e = with_full_name(name);
    if (!e) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    e->end = end;
    e->tag = tag;
    e->binds = binds;
    e->socket = e->listener = -1;
    if (!binds || bind_both(e, is_plain, error))
        return e;
    tw_endpoint_close(e, false);
    return NULL;
}

bool tw_endpoint_withdraw(tw_endpoint *e, tw_error *error)
{
    close_watched(&e->listener);
    return give_to_zmq(e, error);
}

void tw_endpoint_close(tw_endpoint *e, bool is_inherited)
{
    close_watched(&e->listener);
    if (!e->is_plain || is_inherited)
        close_watched(&e->socket);
    free(e);
}

/* Meeting peers */

static void try_again_in(tw_endpoint *e, uint64_t nanoseconds)
{
    e->dial.due = tw_now() + nanoseconds;
    tw_watcher_alarm(&e->end->watched, e->dial.due);
}

void tw_endpoint_pause(tw_endpoint *e)
{
    try_again_in(e, ACCEPT_PAUSE_MS * TW_MS);
}

static int accept_next(tw_endpoint *e)
{
    e->dial.due = 0;
    const int connection = e->listener < 0 ? -1 : tw_address_accept(e->listener, e->name);
    if (connection >= 0 || e->listener < 0)
        return connection;
    const bool has_failed = errno != EAGAIN;
    const bool has_plain_peer = !e->is_plain && tw_is_readable(e->socket);
    if ((has_plain_peer && !give_to_zmq(e, &(tw_error){0})) || has_failed)
        tw_endpoint_pause(e);
    return -1;
}

/* Ends that each closed before they had accepted this one have not refused it. */
static bool is_refused(tw_endpoint *e)
{
    if (e->dial.refusals == 0)
        return false;
    const uint64_t binding = tw_address_binding(e->name);
    if (binding != e->refusing_binding)
        e->dial.refusals = 1;
    e->refusing_binding = binding;
    return e->dial.refusals >= MOST_REFUSALS;
}

static int dial_link(tw_endpoint *e)
{
    if (is_refused(e)) {
        errno = ECONNREFUSED;
        return -1;
    }
    if (e->end->options.pattern == TW_PULL)
        return tw_address_dial(e->name, TW_SERVICE_PUSH);
    const int connection = tw_address_dial(e->name, TW_SERVICE_PULL);
    e->has_limited_peer = connection < 0 && errno == ECONNREFUSED;
    return e->has_limited_peer ? tw_address_dial(e->name, TW_SERVICE_LIMITED_PULL) : connection;
}

/* Whether the last dial says nothing of who has the endpoint. */
static bool was_inconclusive(void)
{
    return errno == ENOENT || errno == EAGAIN || errno == EMFILE || errno == ENFILE ||
           errno == ENOMEM;
}

/* To connect proves little: a link's end that is dying may have closed one listener and not yet the
 * other. But it sends no greeting. */
static bool has_been_greeted(tw_endpoint *e)
{
    char first;
    const ssize_t size = e->socket < 0 ? 0 : recv(e->socket, &first, 1, MSG_PEEK | MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        close_watched(&e->socket);
    return size > 0;
}

static int dial_next(tw_endpoint *e)
{
    const bool is_zmq_there = has_been_greeted(e);
    const int connection = dial_link(e);
    if (connection >= 0 || was_inconclusive()) {
        close_watched(&e->socket);
    } else if (is_zmq_there) {
        (void)give_to_zmq(e, &(tw_error){0});
    } else if (e->socket < 0) {
        e->socket = tw_address_probe(e->name);
        if (e->socket < 0 || !watch(e, e->socket))
            tw_close(&e->socket);
    }
    if (connection < 0 && e->socket < 0 && !is_zmq_there)
        e->dial.refusals = 0; /* whoever refused is gone */

    const uint64_t longer = 2 * e->dial.pause + TW_MS / 2, longest = LONGEST_PAUSE_MS * TW_MS;
    e->dial.pause = longer < longest ? longer : longest;
    e->dial.due = tw_now() + e->dial.pause;
    if (connection < 0 && !e->is_plain)
        tw_watcher_alarm(&e->end->watched, e->dial.due);
    return connection;
}

int tw_endpoint_meet(tw_endpoint *e, bool is_urgent)
{
    if (!e->binds && (e->is_plain || e->dial.has_pipe))
        return -1;
    if (!is_urgent && e->dial.due && tw_now() < e->dial.due) {
        tw_watcher_alarm(&e->end->watched, e->dial.due);
        return -1;
    }
    return e->binds ? accept_next(e) : dial_next(e);
}
