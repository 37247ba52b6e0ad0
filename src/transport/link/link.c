#include "transport/link/link.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "shm/memory.h"
#include "transport/link/receiver.h"
#include "transport/link/sender.h"
#include "transport/zmq/socket.h"

/* How long a call that does not wait goes without collecting events, in microseconds. */
enum {
    SENDER_US = 100,       /* it may miss that its receiver was killed */
    RECEIVER_US = 200,     /* it may miss a frame from ZeroMQ */
    SOLE_PIPE_US = 100000, /* it may miss that its only sender was killed */
};

typedef struct link_socket {
    tw_socket base;
    tw_link_end end;
    tw_sender sender;
    tw_receiver receiver;
    tw_pattern pattern;
    pid_t owner;
    bool may_link, has_endpoint, is_watched;
    atomic_bool is_interrupted;
} link_socket;

static link_socket *link_of(const tw_socket *socket)
{
    return (link_socket *)socket;
}

/* Events */

static bool collect(link_socket *l, int timeout)
{
    const bool ok =
        !(timeout != 0 && l->is_interrupted) && tw_events_collect(&l->end.events, timeout);
    l->end.now = tw_now();
    if (l->pattern == TW_PUSH)
        tw_sender_tend(&l->sender);
    else
        tw_receiver_tend(&l->receiver);
    l->end.zmq_seen |= l->end.monitor_seen || l->receiver.open_count == 0;
    l->end.monitor_seen = 0;
    return ok;
}

static void collect_if_due(link_socket *l)
{
    const bool is_sole = !l->end.binds && l->receiver.open_count > 0;
    const uint64_t period = l->pattern == TW_PUSH ? SENDER_US
                            : is_sole             ? SOLE_PIPE_US
                                                  : RECEIVER_US;
    if ((l->end.endpoint || l->sender.pipe || l->receiver.count > 0) &&
        (is_sole ? tw_roughly_now() : tw_now()) > l->end.now + period * 1000)
        (void)collect(l, TW_NO_WAIT);
}

/* Opening and closing */

static void stop_linking(link_socket *l)
{
    l->may_link = false;
    tw_events_forget(&l->end.events, l->end.listener);
    tw_close(&l->end.listener);
    free(l->end.endpoint);
    l->end.endpoint = NULL;
}

bool tw_link_drain(tw_socket *link)
{
    link_socket *l = link_of(link);
    if (l->sender.pipe)
        (void)collect(l, TW_NO_WAIT);
    const bool is_resent = tw_sender_flush(&l->sender);
    return (!l->end.zmq || tw_zmq_drain(l->end.zmq)) && is_resent;
}

static void close_link(tw_socket *socket)
{
    link_socket *l = link_of(socket);
    const bool is_inherited = getpid() != l->owner; /* then it only lets go of what it shares */
    if (is_inherited)
        tw_events_close(&l->end.events);
    else
        (void)tw_link_drain(socket);
    stop_linking(l);
    tw_sender_reset(&l->sender);
    tw_receiver_reset(&l->receiver);
    tw_events_close(&l->end.events);
    if (!is_inherited)
        tw_socket_close(l->end.zmq);
    free(l);
}

static link_socket *new_link(tw_pattern pattern, tw_counters *counters, tw_error *error)
{
    link_socket *l = error->status == TW_OK ? malloc(sizeof *l) : NULL;
    if (!l) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    *l = (link_socket){
        .base = {&tw_link_transport},
        .end = {.listener = -1, .zmq_seen = EPOLLIN},
        .sender = {.end = &l->end, .counters = counters, .lock = PTHREAD_MUTEX_INITIALIZER},
        .pattern = pattern,
        .owner = getpid()};
    tw_receiver_init(&l->receiver, &l->end);
    if (!tw_events_open(&l->end.events))
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot open a socket: %s", strerror(errno));
    return l;
}

static tw_socket *finish_opening(link_socket *l, bool ok, tw_error *error)
{
    if (ok && error->status == TW_OK)
        return &l->base;
    tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot open a link: %s", strerror(errno));
    close_link(&l->base);
    return NULL;
}

tw_socket *tw_link_open(tw_socket *zmq, tw_pattern pattern, tw_counters *counters, tw_error *error)
{
    link_socket *l = new_link(pattern, counters, error);
    if (!l) {
        tw_socket_close(zmq);
        return NULL;
    }
    l->end.zmq = zmq;
    tw_setting setting = {0};
    const bool ok = tw_read_setting("TOKENWIRE_LINK", &setting, error) &&
                    tw_events_watch(&l->end.events, tw_zmq_descriptor(zmq), &l->end.zmq_seen);
    l->may_link = setting.number;
    return finish_opening(l, ok, error);
}

tw_socket *tw_link_direct(int connection, bool sends, size_t limit, tw_counters *counters,
                          tw_error *error)
{
    link_socket *l = new_link(sends ? TW_PUSH : TW_PULL, counters, error);
    if (!l) {
        tw_close(&connection);
        return NULL;
    }
    const bool ok = sends ? tw_sender_connect(&l->sender, connection, limit)
                          : tw_receiver_connect(&l->receiver, connection);
    return finish_opening(l, ok, error);
}

static bool limit_queues(tw_socket *socket, size_t messages, tw_error *error)
{
    tw_socket *zmq = link_of(socket)->end.zmq;
    return zmq->transport->limit(zmq, messages, error);
}

/* Whatever fails here leaves the frames to ZeroMQ. */
static void start_linking(link_socket *l, bool binds, const char *endpoint)
{
    /* The program may change its folder, and each dial looks for the endpoint's file. */
    const char *path = endpoint + strlen("ipc://");
    char *folder = *path == '/' || *path == '@' ? NULL : getcwd(NULL, 0);
    const size_t size = strlen(endpoint) + (folder ? strlen(folder) + 1 : 0) + 1;
    tw_link_end *end = &l->end;
    end->endpoint = malloc(size);
    if (end->endpoint)
        (void)snprintf(end->endpoint, size, "ipc://%s%s%s", folder ? folder : "", folder ? "/" : "",
                       path);
    free(folder);
    if (!end->endpoint || !binds)
        return;
    const tw_service service = l->pattern == TW_PUSH ? TW_SERVICE_PUSH : TW_SERVICE_PULL;
    end->listener = tw_address_listen(end->endpoint, service);
    if (end->listener < 0 || !tw_events_watch(&end->events, end->listener, &end->listener_seen))
        stop_linking(l);
}

static bool attach(tw_socket *socket, bool binds, const char *endpoint, tw_error *error)
{
    link_socket *l = link_of(socket);
    tw_link_end *end = &l->end;
    /* Only a receiver that has bound can tell which endpoint a pipe belongs to. */
    const bool is_extra = l->has_endpoint && !(l->pattern == TW_PULL && end->binds);
    const bool is_first = !l->has_endpoint || (!end->endpoint && binds);
    const bool links = l->may_link && !is_extra && is_first && tw_has_scheme(endpoint, "ipc://") &&
                       (l->pattern == TW_PULL || !binds || tw_zmq_watch_peers(end->zmq));
    if (!end->zmq->transport->attach(end->zmq, binds, endpoint, error))
        return false;
    end->zmq_seen = EPOLLIN;
    end->binds |= binds || is_extra; /* either way, frames can come from several peers */
    l->has_endpoint = true;
    if (is_extra)
        stop_linking(l);
    if (links)
        start_linking(l, binds, endpoint);

    const int monitor = tw_zmq_monitor_descriptor(end->zmq);
    return monitor < 0 || tw_events_watch(&end->events, monitor, &end->monitor_seen) ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot watch %s: %s", endpoint, strerror(errno));
}

tw_socket *tw_link_withdraw(tw_socket *link)
{
    link_socket *l = link_of(link);
    stop_linking(l);
    tw_receiver_refuse(&l->receiver);
    return l->end.zmq;
}

/* Sending and receiving */

/* After TW_ERR_TIMEOUT from one that `will_sleep`, there is an event when it is worth another try.
 */
TW_INLINE tw_status attempt(link_socket *l, bool sends, tw_frame *frame, bool will_sleep,
                            tw_error *error)
{
    if (sends)
        return tw_sender_send(&l->sender, frame, error);
    const tw_status status = tw_receiver_receive(&l->receiver, frame, error);
    if (status != TW_ERR_TIMEOUT || !will_sleep || l->receiver.open_count == 0)
        return status;
    tw_receiver_will_sleep(&l->receiver);
    return tw_receiver_receive(&l->receiver, frame, error);
}

TW_INLINE tw_status transfer(link_socket *l, bool sends, tw_frame *frame, int timeout,
                             tw_error *error)
{
    collect_if_due(l);
    tw_status status = attempt(l, sends, frame, timeout != 0, error);
    if (status != TW_ERR_TIMEOUT || (timeout == 0 && !l->is_watched))
        return status;
    const uint64_t deadline = timeout > 0 ? tw_now() + (uint64_t)timeout * TW_MS : 0;
    for (;;) {
        if (!collect(l, timeout))
            return TW_ERR_INTERRUPTED;
        status = attempt(l, sends, frame, true, error);
        if (status != TW_ERR_TIMEOUT || (timeout >= 0 && l->end.now >= deadline))
            return status;
        if (timeout > 0)
            timeout = (int)((deadline - l->end.now + TW_MS - 1) / TW_MS);
    }
}

static tw_status send_frame(tw_socket *socket, const tw_frame *frame, int timeout, tw_error *error)
{
    return transfer(link_of(socket), true, (tw_frame *)frame, timeout, error);
}

static tw_status receive_frame(tw_socket *socket, tw_frame *frame, int timeout, tw_error *error)
{
    const tw_status status = transfer(link_of(socket), false, frame, timeout, error);
    if (status == TW_OK && frame && !frame->owner)
        frame->owner = &tw_link_transport;
    return status;
}

static tw_status wait_for_frame(tw_socket *const *sockets, size_t count, int timeout,
                                tw_error *error)
{
    struct pollfd watched[TW_MAX_AWAITED];
    for (size_t i = 0; i < count; i++) {
        const tw_status status = attempt(link_of(sockets[i]), false, NULL, true, error);
        if (status != TW_ERR_TIMEOUT)
            return status;
        watched[i] = (struct pollfd){.fd = tw_link_descriptor(sockets[i]), .events = POLLIN};
    }
    if (count == 1)
        return collect(link_of(sockets[0]), timeout) ? TW_OK : TW_ERR_INTERRUPTED;
    const int ready = poll(watched, count, timeout);
    for (size_t i = 0; i < count; i++) {
        if (watched[i].revents)
            (void)collect(link_of(sockets[i]), TW_NO_WAIT);
    }
    return ready > 0 ? TW_OK : ready == 0 ? TW_ERR_TIMEOUT : TW_ERR_INTERRUPTED;
}

static tw_backlog check(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user)
{
    link_socket *l = link_of(socket);
    collect_if_due(l);
    return tw_sender_check(&l->sender, gives_up, lost, user);
}

const tw_transport tw_link_transport = {
    .attach = attach,
    .limit = limit_queues,
    .send = send_frame,
    .receive = receive_frame,
    .release = tw_pipe_release,
    .wait = wait_for_frame,
    .check = check,
    .close = close_link,
};

/* For other loops */

bool tw_link_has_pipe(tw_socket *link)
{
    return tw_sender_has_pipe(&link_of(link)->sender);
}

size_t tw_link_unread(tw_socket *link, pid_t *receiver)
{
    link_socket *l = link_of(link);
    if (l->pattern == TW_PUSH)
        return tw_sender_unread(&l->sender, receiver);
    *receiver = l->owner;
    return tw_receiver_unread(&l->receiver);
}

int tw_link_descriptor(const tw_socket *link)
{
    return link_of(link)->end.events.fd;
}

bool tw_link_poll(tw_socket *link)
{
    link_socket *l = link_of(link);
    tw_error ignored;
    tw_error_clear(&ignored);
    (void)collect(l, TW_NO_WAIT);
    return l->pattern == TW_PUSH ? tw_sender_has_room(&l->sender)
                                 : attempt(l, false, NULL, true, &ignored) != TW_ERR_TIMEOUT;
}

void tw_link_watch(tw_socket *link)
{
    link_socket *l = link_of(link);
    if (!l->is_watched)
        tw_events_alarm(&l->end.events, 0);
    l->is_watched = true;
}

void tw_link_outlast_stops(tw_socket *link)
{
    link_of(link)->end.events.outlasts_stops = true;
}

void tw_link_interrupt(tw_socket *link)
{
    link_of(link)->is_interrupted = true;
    tw_events_alarm(&link_of(link)->end.events, 0);
}
