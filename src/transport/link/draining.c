/* Waiting until what a link has sent needs it no more. */
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "transport/link/link.h"
#include "transport/link/state.h"
#include "transport/zmq/socket.h"

enum {
    ZMQ_LOOK_MS = 1,    /* ZeroMQ gives no event when a frame has left */
    EXIT_LOOK_MS = 100, /* another thread may be taking the events */
};

static bool has_receiver(const tw_link *l, bool is_exiting)
{
    for (size_t i = 0; i < l->end.pipes.size; i++) {
        const tw_pipe *pipe = tw_end_ring_at(&l->end, i);
        if (pipe && !(is_exiting && tw_pipe_peer(pipe) == getpid()))
            return true;
    }
    return l->end.zmq && tw_zmq_peers(l->end.zmq) > 0;
}

static int linger_of(const tw_link_end *end)
{
    return end->is_withdrawn && end->options.linger != 0 ? tw_zmq_linger(end->zmq)
                                                         : end->options.linger;
}

static const char *refusal_of(const tw_link *l)
{
    return l->end.zmq ? tw_zmq_refusal(l->end.zmq) : NULL;
}

/* The milliseconds that it may still wait, or TW_FOREVER. */
static int time_left(tw_link *l, bool is_exiting, bool has_progressed)
{
    if (has_receiver(l, is_exiting)) {
        l->alone_since = 0;
        return TW_FOREVER;
    }
    if (refusal_of(l) && !tw_link_check_admission(l, &(tw_error){0}))
        return 0;
    if (!l->alone_since || has_progressed)
        l->alone_since = tw_now();
    return tw_time_left(l->alone_since, linger_of(&l->end));
}

static int shorter(int timeout, int most)
{
    return timeout >= 0 && timeout < most ? timeout : most;
}

/* `left` frames stay behind. Others may have gone with the queue of an endpoint that refused. */
static tw_status report(const tw_link *l, uint64_t left, tw_error *error)
{
    const uint64_t lost = left + (l->end.zmq ? tw_zmq_take_refused(l->end.zmq) : 0);
    const char *refusal = refusal_of(l);
    const char *plural = lost == 1 ? "" : "s";
    if (lost == 0)
        return TW_OK;
    if (refusal) {
        tw_error_set(error, TW_ERR_SYSTEM, 0, "%" PRIu64 " message%s may be lost: %s", lost, plural,
                     refusal);
        return TW_ERR_SYSTEM;
    }
    const char *cause = l->end.zmq && tw_zmq_is_hung_up_on(l->end.zmq)
                            ? "the server keeps hanging up, as one with other keys does, so "
                            : "";
    tw_error_set(error, TW_ERR_TIMEOUT, 0, "%sno receiver took %" PRIu64 " message%s", cause, lost,
                 plural);
    return TW_ERR_TIMEOUT;
}

static tw_status drain(tw_link *l, bool is_exiting, tw_error *error)
{
    for (uint64_t before = 0;;) {
        tw_sender_refresh(&l->sender);
        if (tw_sender_unreceived(&l->sender) > 0) /* a receiver may have come just now */
            tw_link_meet_now(l);
        uint64_t left = tw_sender_unsettled(&l->sender);
        left += l->end.zmq ? tw_zmq_unsent(l->end.zmq) : 0;
        if (linger_of(&l->end) == 0)
            return TW_OK;
        if (left == 0)
            return report(l, 0, error);
        const bool had_given_up = l->given_up_at > l->end.totals.messages;
        int timeout = had_given_up && !has_receiver(l, is_exiting)
                          ? 0
                          : time_left(l, is_exiting, left < before);
        if (timeout == 0) {
            l->given_up_at = l->end.totals.messages + 1;
            return report(l, left, error);
        }
        timeout = is_exiting ? shorter(timeout, EXIT_LOOK_MS) : timeout;
        if (!tw_link_collect(l, l->end.zmq ? shorter(timeout, ZMQ_LOOK_MS) : timeout, true))
            return TW_ERR_INTERRUPTED;
        before = left;
    }
}

tw_status tw_link_drain(tw_socket *link, bool is_exiting, tw_error *error)
{
    tw_link *l = tw_link_lock(link);
    const bool has_work = l->sends && !l->is_inherited;
    const tw_status status = has_work ? drain(l, is_exiting, error) : TW_OK;
    if (status != TW_ERR_INTERRUPTED)
        l->alone_since = 0;
    if (has_work && status != TW_ERR_INTERRUPTED && is_exiting && l->end.zmq)
        tw_zmq_await_writes(l->end.zmq);
    tw_link_unlock(l);
    return status;
}
