#include "transport/zmq/monitor.h"

#include <inttypes.h>
#include <linux/sockios.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "transport/zmq/libzmq.h"

enum {
    REFUSED = ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH,
    FAILED = REFUSED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL,
    MADE = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_ACCEPTED,
    /* A server with another key just hangs up, as does one that is stopping. That one only once. */
    FAILURES_TO_BE_SURE = 3,
    CONNECTION_MS = 250,  /* after which a server that has not answered is taken for absent */
    TIMER_SLACK_MS = 250, /* libzmq starts a handshake's timer a moment after it has accepted */
    NAME_SIZE = 128,      /* of an endpoint, as far as it is kept */
};

#define KEYS_REFUSED                                                                               \
    "%s refuses the handshake: check the keys of TOKENWIRE_CURVE at both ends. It must have our "  \
    "client.key in allowed/, and we its server.key"

typedef struct tw_connection {
    int descriptor;
    char dialled[NAME_SIZE]; /* the endpoint, if the socket connected and is not yet admitted */
} connection;

bool tw_monitor_open(tw_monitor *monitor, void *context, void *socket)
{
    static atomic_uint_fast64_t serial; /* an address outlives its socket for a moment */
    char address[80];
    (void)snprintf(address, sizeof address, "inproc://tokenwire.%p.%" PRIuFAST64, socket, serial++);
    const int events = MADE | FAILED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED |
                       ZMQ_EVENT_MONITOR_STOPPED;

    /* With a limit on the queue, libzmq's thread would block once it is full. */
    monitor->events = tw_zmq.socket(context, ZMQ_PAIR);
    return monitor->events && tw_zmq_set(monitor->events, ZMQ_RCVHWM, 0) &&
           tw_zmq.socket_monitor(socket, address, events) == 0 &&
           tw_zmq.connect(monitor->events, address) == 0;
}

/* One for which there is no memory stays unknown, and its end is then taken for a candidate's. */
static void add_connection(tw_connections *open, int descriptor, const char *dialled)
{
    connection *grown = realloc(open->all, (open->count + 1) * sizeof *grown);
    if (grown) {
        open->all = grown;
        grown[open->count].descriptor = descriptor;
        (void)snprintf(grown[open->count++].dialled, NAME_SIZE, "%s", dialled);
    }
}

static void admit(tw_connections *open, const char *endpoint)
{
    open->candidates = open->count;
    for (size_t i = 0; i < open->count; i++) {
        if (strcmp(open->all[i].dialled, endpoint) == 0) {
            *open->all[i].dialled = '\0';
            return;
        }
    }
}

void tw_monitor_add_refusal(tw_monitor *monitor, const char *server, bool is_for_keys)
{
    monitor->refusals++;
    monitor->has_new_refusal = true;
    tw_error_set(&monitor->refusal, TW_ERR_SYSTEM, 0,
                 is_for_keys ? KEYS_REFUSED
                             : "%s is not a ZeroMQ socket of a pattern that goes with ours",
                 server);
}

/* Returns whether it was a candidate. */
static bool remove_connection(tw_monitor *m, int descriptor)
{
    tw_connections *open = &m->open;
    for (size_t i = 0; i < open->count; i++) {
        connection *ended = &open->all[i];
        if (ended->descriptor != descriptor)
            continue;
        if (*ended->dialled && m->last_event != ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL)
            tw_monitor_add_refusal(m, ended->dialled, m->last_event & REFUSED);
        const bool is_candidate = i < open->candidates;
        open->candidates -= is_candidate;
        open->count--;
        memmove(ended, ended + 1, (open->count - i) * sizeof *ended);
        return is_candidate;
    }
    return true;
}

void tw_monitor_lose_peers(tw_monitor *monitor)
{
    monitor->hung_up = true;
    monitor->peers = monitor->doubts = 0;
    monitor->open.candidates = 0;
}

static void take_end_of_candidate(tw_monitor *m)
{
    m->changes++;
    /* Only this event comes just before the end of its connection, and never before a peer's. A
     * stray that libzmq refuses can look just like a peer that hangs up. */
    if (m->last_event != ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL) {
        m->doubts++;
        m->has_new_doubt = true;
    }
    if (m->open.candidates >= m->peers)
        return;
    m->hung_up = true;
    m->peers = (unsigned)m->open.candidates;
    m->doubts = m->peers > 0 && m->doubts > 0 ? m->doubts - 1 : 0;
}

static void take_event(tw_monitor *m, unsigned event, int descriptor, const char *endpoint)
{
    if (event & MADE) {
        add_connection(&m->open, descriptor, event == ZMQ_EVENT_CONNECTED ? endpoint : "");
    } else if (event & FAILED) {
        m->failures += event & REFUSED ? FAILURES_TO_BE_SURE : 1;
    } else if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
        admit(&m->open, endpoint);
        m->admitted_at = tw_now();
        m->peers++;
        m->changes++;
        m->failures = 0;
    } else if (event == ZMQ_EVENT_DISCONNECTED) {
        if (remove_connection(m, descriptor))
            take_end_of_candidate(m);
    } else {
        m->has_ended = true;
    }
    m->last_event = event;
}

void tw_monitor_update(tw_monitor *monitor)
{
    struct __attribute__((packed)) {
        uint16_t event;
        int32_t value;
    } head;
    while (monitor->events && tw_zmq.recv(monitor->events, &head, sizeof head, ZMQ_DONTWAIT) >= 0) {
        char endpoint[NAME_SIZE] = {0};
        while (tw_zmq.recv(monitor->events, endpoint, NAME_SIZE - 1, ZMQ_DONTWAIT) < 0 &&
               errno == EINTR)
            continue;
        take_event(monitor, head.event, head.value, endpoint);
    }
}

bool tw_monitor_outlasts_strays(const tw_monitor *monitor)
{
    return tw_now() > monitor->admitted_at + (TW_HANDSHAKE_MS + TIMER_SLACK_MS) * TW_MS;
}

tw_in_kernel tw_monitor_in_kernel(const tw_monitor *monitor)
{
    tw_in_kernel in_kernel = {0};
    for (size_t i = 0; i < monitor->open.candidates; i++) {
        int bytes = 0;
        (void)ioctl(monitor->open.all[i].descriptor, SIOCOUTQ, &bytes);
        in_kernel.total += (size_t)bytes;
        in_kernel.most = (size_t)bytes > in_kernel.most ? (size_t)bytes : in_kernel.most;
    }
    return in_kernel;
}

bool tw_monitor_check_admission(const tw_monitor *monitor, tw_error *error)
{
    return monitor->peers > 0 || monitor->failures < FAILURES_TO_BE_SURE ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, KEYS_REFUSED, "the peer");
}

bool tw_monitor_wait(tw_monitor *monitor, int timeout)
{
    tw_zmq_poll_item item = {.socket = monitor->events, .events = ZMQ_POLLIN};
    if (!monitor->has_ended && tw_zmq.poll(&item, 1, timeout) < 0 && errno != EINTR)
        monitor->has_ended = true;
    tw_monitor_update(monitor);
    return !monitor->has_ended;
}

void tw_monitor_await_verdict(tw_monitor *monitor)
{
    const uint64_t start = tw_now();
    int left = 0;
    while (tw_monitor_wait(monitor, left) && monitor->peers == 0 &&
           monitor->failures < FAILURES_TO_BE_SURE) {
        const int patience = monitor->last_event ? TW_HANDSHAKE_MS : CONNECTION_MS;
        left = patience - (int)((tw_now() - start) / TW_MS);
        if (left <= 0)
            return;
    }
}

void tw_monitor_close(tw_monitor *monitor, void *socket)
{
    if (monitor->events) {
        if (socket) /* first, or libzmq's thread would block on the next event */
            (void)tw_zmq.socket_monitor(socket, NULL, 0);
        (void)tw_zmq.close(monitor->events);
    }
    free(monitor->open.all);
    *monitor = (tw_monitor){0};
}

/* zmq_close only starts to close. When the monitor ends, the socket has written what it could, and
 * its endpoints are free. */
void tw_monitor_close_socket(tw_monitor *monitor, void *context, void *socket)
{
    if (!monitor->events && !tw_monitor_open(monitor, context, socket))
        tw_monitor_close(monitor, socket);
    (void)tw_zmq.close(socket);
    while (monitor->events && tw_monitor_wait(monitor, TW_FOREVER))
        continue;
    tw_monitor_close(monitor, NULL);
}
