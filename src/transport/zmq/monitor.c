#include "transport/zmq/monitor.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "transport/zmq/libzmq.h"

enum {
    REFUSED = ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH,
    FAILED = REFUSED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL,
    MADE = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_ACCEPTED,
    /* A server with another key just hangs up, as does one that is stopping. That one only once. */
    FAILURES_TO_BE_SURE = 3,
    CONNECTION_MS = 250, /* after which a server that has not answered is taken for absent */
    VERDICT_MS = 5000,   /* for the handshake of a server that has answered */
};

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

static void take_hang_up(tw_monitor *m, int descriptor)
{
    m->connections--;
    if (descriptor == m->newest)
        m->newest = -1;
    if (m->is_sure && descriptor == m->connection && m->peers > 0) {
        m->peers--;
        m->is_sure = false;
        m->hung_up = true;
    }
}

static void take_event(tw_monitor *m, unsigned event, int descriptor)
{
    if (event & MADE) {
        m->newest = descriptor;
        m->connections++;
    } else if (event & FAILED) {
        m->failures += event & REFUSED ? FAILURES_TO_BE_SURE : 1;
    } else if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
        m->peers++;
        m->failures = 0;
        m->connection = m->newest;
        m->is_sure = m->peers >= m->connections;
    } else if (event == ZMQ_EVENT_MONITOR_STOPPED) {
        m->has_ended = true;
    } else if (m->connections > 0) {
        take_hang_up(m, descriptor);
    }
    /* libzmq does not say which connection it has admitted, and one of the wrong pattern ends
     * without any event of failure. So where we are not sure of its descriptor, a peer is known to
     * have gone when too few connections are left. If another is in its handshake just then, that
     * is once the handshake ends, which libzmq limits to 30 seconds. */
    if (m->peers > m->connections) {
        m->peers = m->connections;
        m->hung_up = true;
    }
}

void tw_monitor_update(tw_monitor *monitor)
{
    struct __attribute__((packed)) {
        uint16_t event;
        int32_t value;
    } head;
    while (monitor->events && tw_zmq.recv(monitor->events, &head, sizeof head, ZMQ_DONTWAIT) >= 0) {
        take_event(monitor, head.event, head.value);
        while (tw_zmq.recv(monitor->events, &head, 0, ZMQ_DONTWAIT) < 0 && errno == EINTR)
            continue; /* the second part names the endpoint */
    }
}

bool tw_monitor_check_admission(const tw_monitor *monitor, tw_error *error)
{
    return monitor->peers > 0 || monitor->failures < FAILURES_TO_BE_SURE ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0,
                   "the peer refuses the handshake: check the keys of TOKENWIRE_CURVE at both "
                   "ends. It must have our client.key in allowed/, and we its server.key");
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
        const int patience = monitor->newest ? VERDICT_MS : CONNECTION_MS;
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
    *monitor = (tw_monitor){0};
}
