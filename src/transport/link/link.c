#include "transport/link/link.h"

#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "base/clock.h"
#include "transport/link/pipe_writer.h"
#include "transport/link/state.h"
#include "transport/zmq/socket.h"

enum {
    /* The frames after which even an owner that never waits collects its events. A receiver would
     * otherwise starve its dormant senders, and a sender would let its monitor's events pile up. */
    RECEIVER_STREAK = 64,
    SENDER_STREAK = 1024,

    WAKING_NS = 30000, /* about the longest that a sleeping process takes to run again */
};

/* One try */

static bool is_alone(const tw_link *l)
{
    return l->sender.receivers == 0 && !l->sender.has_plain;
}

static void find_receiver(tw_link *l)
{
    if (l->sender.holder && tw_pipe_is_deserted(l->sender.holder))
        tw_sender_tend_pipe(&l->sender, l->sender.holder);
    if (is_alone(l))
        tw_link_meet_now(l);
}

TW_INLINE tw_status try_to_send(tw_link *l, const tw_frame *frame, tw_error *error)
{
    if (l->end.zmq && ++l->since_collect % SENDER_STREAK == 0)
        tw_sender_tend_zmq(&l->sender);
    if (TW_UNLIKELY(!l->sender.holder || tw_pipe_is_deserted(l->sender.holder)))
        find_receiver(l);
    if (TW_UNLIKELY(l->sender.queue.first) && !tw_link_check_admission(l, error))
        return TW_ERR_SYSTEM;
    const size_t receivers = l->sender.receivers;
    const tw_status status = frame ? tw_sender_send(&l->sender, frame, error)
                             : tw_sender_has_room(&l->sender) ? TW_OK
                                                              : TW_ERR_TIMEOUT;
    if (TW_UNLIKELY(l->sender.receivers < receivers)) /* it has gone meanwhile */
        find_receiver(l);
    return status;
}

TW_INLINE tw_status try_to_receive(tw_link *l, tw_frame *frame, bool will_sleep, tw_error *error)
{
    tw_receiver *r = &l->receiver;
    if (TW_UNLIKELY(tw_receiver_has_dormant(r)) && ++l->since_collect > RECEIVER_STREAK)
        (void)tw_link_collect(l, TW_NO_WAIT, false);
    const tw_status status = tw_receiver_receive(r, frame, error);
    if (status != TW_ERR_TIMEOUT)
        return status;
    if (will_sleep && l->end.awake_count > 0)
        tw_receiver_will_sleep(r);
    else if (!will_sleep && tw_receiver_has_dormant(r))
        (void)tw_link_collect(l, TW_NO_WAIT, false);
    else
        return status;
    return tw_receiver_receive(r, frame, error);
}

/* If it times out and `will_sleep`, there is an event when it is worth another try. */
TW_INLINE tw_status attempt(tw_link *l, bool sends, tw_frame *frame, bool will_sleep,
                            tw_error *error)
{
    if (TW_UNLIKELY(l->failure)) {
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot use the channel: %s", l->failure);
        return TW_ERR_SYSTEM;
    }
    const tw_status status =
        sends ? try_to_send(l, frame, error) : try_to_receive(l, frame, will_sleep, error);
    if (status == TW_ERR_TIMEOUT && l->end.zmq && !tw_link_check_admission(l, error))
        return TW_ERR_SYSTEM;
    if (status == TW_ERR_TIMEOUT && will_sleep)
        l->end.is_awaited = true;
    return status;
}

/* Sending and receiving */

/* A direct sender that is at its limit has most likely just woken its receiver. If it slept now,
 * the two would go on waking each other in turn, for a few frames each time. */
static tw_status try_while_receiver_wakes(tw_link *l, tw_frame *frame, tw_error *error)
{
    tw_status status = TW_ERR_TIMEOUT;
    for (const uint64_t end = tw_now() + WAKING_NS; status == TW_ERR_TIMEOUT && tw_now() < end;) {
        (void)sched_yield();
        status = attempt(l, true, frame, true, error);
    }
    return status;
}

static TW_NOINLINE tw_status wait_and_try(tw_link *l, bool sends, tw_frame *frame, int timeout,
                                          tw_error *error)
{
    const uint64_t deadline = timeout > 0 ? tw_now() + (uint64_t)timeout * TW_MS : 0;
    for (;;) {
        if (!tw_link_collect(l, timeout, l->end.options.outlasts_stops))
            return TW_ERR_INTERRUPTED;
        const tw_status status = attempt(l, sends, frame, true, error);
        const uint64_t now = status == TW_ERR_TIMEOUT && timeout > 0 ? tw_now() : 0;
        if (status != TW_ERR_TIMEOUT || (timeout >= 0 && now >= deadline))
            return status;
        if (timeout > 0)
            timeout = (int)((deadline - now + TW_MS - 1) / TW_MS);
    }
}

TW_INLINE tw_status transfer(tw_socket *socket, bool sends, tw_frame *frame, int timeout,
                             tw_error *error)
{
    tw_link *l = tw_link_lock(socket);
    tw_status status = attempt(l, sends, frame, timeout != TW_NO_WAIT, error);
    if (status == TW_ERR_TIMEOUT && timeout != TW_NO_WAIT && sends && l->end.is_direct)
        status = try_while_receiver_wakes(l, frame, error);
    if (status == TW_ERR_TIMEOUT && (timeout != TW_NO_WAIT || l->is_watched))
        status = wait_and_try(l, sends, frame, timeout, error);
    tw_link_unlock(l);
    return status;
}

tw_status tw_link_send(tw_socket *socket, const tw_frame *frame, int timeout, tw_error *error)
{
    return transfer(socket, true, (tw_frame *)frame, timeout, error);
}

tw_status tw_link_receive(tw_socket *socket, tw_frame *frame, int timeout, tw_error *error)
{
    if (frame) {
        frame->owner = NULL;
        frame->block = NULL;
    }
    const tw_status status = transfer(socket, false, frame, timeout, error);
    if (status == TW_OK && frame && !frame->owner)
        frame->owner = &tw_link_transport;
    return status;
}

tw_status tw_link_wait(tw_socket *const *sockets, size_t count, int timeout, tw_error *error)
{
    struct pollfd watched[TW_MAX_AWAITED];
    for (size_t i = 0; i < count; i++) {
        tw_link *l = tw_link_lock(sockets[i]);
        tw_status status = attempt(l, false, NULL, true, error);
        if (status == TW_ERR_TIMEOUT && count == 1)
            status = tw_link_collect(l, timeout, false) ? TW_OK : TW_ERR_INTERRUPTED;
        tw_link_unlock(l);
        if (status != TW_ERR_TIMEOUT)
            return status;
        watched[i] = (struct pollfd){.fd = tw_link_descriptor(sockets[i]), .events = POLLIN};
    }
    const int ready = poll(watched, count, timeout);
    for (size_t i = 0; i < count; i++) {
        if (watched[i].revents)
            tw_link_dismiss(sockets[i]);
    }
    return ready > 0 ? TW_OK : ready == 0 ? TW_ERR_TIMEOUT : TW_ERR_INTERRUPTED;
}

/* Losses */

static void keep_lost(void *queue, tw_span frame)
{
    (void)tw_queue_push(queue, &(tw_frame){.bytes = frame});
}

tw_backlog tw_link_check(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user)
{
    tw_link *l = tw_link_lock(socket);
    tw_sender *s = &l->sender;
    tw_socket *zmq = l->end.zmq;
    tw_frame_queue losses = {0};
    s->reports_losses = true;
    find_receiver(l);
    tw_backlog backlog = zmq ? zmq->transport->check(zmq, gives_up, keep_lost, &losses)
                             : (tw_backlog){.connected = s->queues_alone};
    if (zmq)
        tw_sender_tend_zmq(s);
    if (gives_up)
        tw_queue_put_back(&losses, &s->queue);
    tw_queue_put_back(&losses, &s->lost);
    backlog.connected |= s->receivers > 0;
    backlog.bytes += s->queue.bytes;
    tw_link_unlock(l);
    for (; losses.first; tw_queue_drop(&losses)) /* without the lock, since `lost` may send */
        lost(user, losses.first->bytes);
    return backlog;
}

/* Options */

void tw_link_set_linger(tw_socket *link, int linger)
{
    tw_link *l = tw_link_lock(link);
    l->end.options.linger = linger;
    tw_link_unlock(l);
}

void tw_link_pass_slots_on(tw_socket *link)
{
    tw_link *l = tw_link_lock(link);
    l->end.options.passes_slots_on = true;
    tw_link_unlock(l);
}

/* What it has */

bool tw_link_last_endpoint(tw_socket *link, char *endpoint, size_t size)
{
    tw_link *l = tw_link_lock(link);
    const bool has_one = l->end.zmq && tw_zmq_last_endpoint(l->end.zmq, endpoint, size);
    tw_link_unlock(l);
    return has_one;
}

tw_link_way tw_link_find_way(tw_socket *link)
{
    tw_link *l = tw_link_lock(link);
    if (l->sends) {
        find_receiver(l);
        (void)tw_sender_unreceived(&l->sender);
    }
    const tw_link_way way = l->sender.receivers > 0 ? TW_WAY_PIPE
                            : l->end.zmq            ? TW_WAY_ZMQ
                                                    : TW_WAY_UNKNOWN;
    tw_link_unlock(l);
    return way;
}

tw_link_totals tw_link_count(tw_socket *link)
{
    tw_link *l = tw_link_lock(link);
    tw_link_totals totals = l->end.totals;
    totals.waiting =
        !l->sends ? tw_receiver_waiting(&l->receiver)
                  : tw_sender_unreceived(&l->sender) + (l->end.zmq ? tw_zmq_queued(l->end.zmq) : 0);
    tw_link_unlock(l);
    return totals;
}

size_t tw_link_unread(tw_socket *link, pid_t *receiver)
{
    tw_link *l = tw_link_lock(link);
    tw_pipe *holder = l->sender.holder;
    size_t bytes = l->sends ? 0 : tw_receiver_unread(&l->receiver);
    *receiver = l->sends ? 0 : getpid();
    if (holder) {
        holder->ring.state->flags |= TW_PIPE_MEASURED;
        bytes = tw_ring_reap(&holder->ring) + l->sender.queue.bytes;
        *receiver = tw_pipe_peer(holder);
    }
    tw_link_unlock(l);
    return bytes;
}

/* For other loops */

int tw_link_descriptor(const tw_socket *link)
{
    return tw_link_of(link)->end.events.fd;
}

bool tw_link_poll(tw_socket *link)
{
    tw_link *l = tw_link_lock(link);
    tw_error ignored;
    tw_error_clear(&ignored);
    (void)tw_link_collect(l, TW_NO_WAIT, false);
    const bool is_ready = attempt(l, l->sends, NULL, true, &ignored) != TW_ERR_TIMEOUT;
    tw_link_unlock(l);
    return is_ready;
}

void tw_link_dismiss(tw_socket *link)
{
    tw_link *l = tw_link_lock(link);
    l->end.is_awaited = false;
    (void)tw_link_collect(l, TW_NO_WAIT, false);
    tw_link_unlock(l);
}

void tw_link_watch(tw_socket *link)
{
    tw_link *l = tw_link_lock(link);
    if (!l->is_watched)
        tw_events_ring(&l->end.events);
    l->is_watched = true;
    tw_link_unlock(l);
}

void tw_link_stop(tw_socket *link)
{
    tw_link *l = tw_link_lock(link);
    if (!l->failure)
        l->failure = "it has been stopped";
    tw_end_wake_owner(&l->end);
    tw_link_unlock(l);
}

bool tw_link_stop_on(tw_socket *link, int fd)
{
    tw_link *l = tw_link_lock(link);
    l->stop_descriptor = fd;
    const bool ok = tw_watcher_watch(&l->end.watched, fd, EPOLLET, tw_tag(TW_EVENT_STOP, 0));
    tw_link_unlock(l);
    return ok;
}
