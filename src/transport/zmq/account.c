#include "transport/zmq/account.h"

#include "transport/zmq/libzmq.h"
#include "transport/zmq/own_socket.h"

enum {
    SETTLE_BYTES = 256 << 10, /* that are sent between two looks at what the peer has read */
    HANG_UP_STEPS = 4,        /* by libzmq's engine, listener, session and socket, in turn */
};

/* libzmq's thread lets go of a small frame before it writes it. It does one thing at a time, so it
 * has done that once it has closed a socket that came later. */
void tw_zmq_await_writes(tw_socket *socket)
{
    const tw_own_socket *s = tw_own(socket);
    void *later = s->has_queue ? tw_zmq.socket(s->context, ZMQ_PULL) : NULL;
    if (later) {
        (void)tw_zmq.connect(later, "ipc:///dev/null");
        tw_monitor_close_socket(&(tw_monitor){0}, s->context, later);
    }
}

/* Hang-ups */

/* Lets libzmq pass the news of a hang-up on to the socket, which until then would take frames for
 * that peer. Returns whether the socket then shows signs of a peer: it has a frame, or room. */
static bool catch_up(tw_own_socket *s)
{
    for (int step = 0; step < HANG_UP_STEPS; step++) {
        (void)tw_zmq_get(s->head.handle, ZMQ_EVENTS);
        tw_zmq_await_writes(&s->head.base);
    }
    return tw_ledger_is_pending(&s->ledger) ||
           (!s->is_in_message && tw_zmq_get(s->head.handle, ZMQ_EVENTS) & ZMQ_POLLOUT);
}

/* The socket can often tell sooner than the monitor whether a peer has gone. */
static void resolve_doubts(tw_own_socket *s)
{
    tw_monitor *m = &s->monitor;
    bool outlasts_strays, shows_peer;
    unsigned changes;
    do {
        changes = m->changes;
        outlasts_strays = tw_monitor_outlasts_strays(m);
        shows_peer = catch_up(s);
        tw_monitor_update(m);
    } while (m->changes != changes);

    const bool must_show = !s->is_in_message && tw_zmq_get(s->head.handle, ZMQ_SNDHWM) == 0;
    if (m->doubts > 0 && must_show && !shows_peer)
        tw_monitor_lose_peers(m);
    else if (outlasts_strays || (shows_peer && m->peers == 1))
        m->doubts = 0;
}

/* The frames that were under way when a doubt arose wait for its verdict. */
static void account_for_hang_ups(tw_own_socket *s)
{
    tw_monitor *m = &s->monitor;
    if (!m->has_new_doubt && !m->hung_up && !(m->doubts > 0 && tw_monitor_outlasts_strays(m)))
        return;
    resolve_doubts(s);
    if (m->has_new_doubt && m->peers > 0)
        tw_ledger_set_suspects_aside(&s->ledger, tw_monitor_in_kernel(m), m->peers);
    else if (m->has_new_doubt && s->ledger.first_queued)
        tw_ledger_set_aside(&s->ledger);
    if (m->hung_up)
        tw_ledger_write_off_aside(&s->ledger);
    else if (m->doubts == 0)
        tw_ledger_restore(&s->ledger);
    m->has_new_doubt = m->hung_up = false;
}

/* Refusals */

/* No frame can have left for a peer before one was admitted. */
static bool is_fooled(tw_own_socket *s)
{
    tw_monitor *m = &s->monitor;
    if (!s->is_gullible || s->sheds_frames || s->ledger.left_frames == 0 || m->admitted_at)
        return false;
    tw_monitor_update(m);
    const bool may_have_dropped = m->refusals > (m->has_new_refusal ? 1U : 0U);
    return !m->admitted_at && !may_have_dropped && !m->has_ended;
}

static void account_for_refusals(tw_own_socket *s)
{
    tw_monitor *m = &s->monitor;
    if (is_fooled(s)) {
        if (!m->has_new_refusal)
            tw_monitor_add_refusal(m, "the server", false);
        if (s->keeps_track)
            tw_ledger_write_off(&s->ledger);
        else
            s->refused_frames += s->ledger.left_frames;
    }
    if (m->has_new_refusal && s->pattern == TW_PUSH && !s->keeps_track) {
        s->refused_frames += s->ledger.queued_frames;
        (void)catch_up(s);
        tw_ledger_advance(&s->ledger);
    }
    m->has_new_refusal = false;
}

bool tw_zmq_check_admission(tw_socket *socket, tw_error *error)
{
    const tw_own_socket *s = tw_own(socket);
    const tw_monitor *m = &s->monitor;
    if (m->refusals > 0 && m->refusals >= s->endpoints)
        return TW_FAIL(error, TW_ERR_SYSTEM, 0, "%s", m->refusal.message);
    /* A proxy whose server is away also hangs up. A socket with a queue can outlast that. */
    const bool is_patient = !s->dials || (!s->has_keys && !s->keeps_track);
    return is_patient || tw_monitor_check_admission(m, error);
}

bool tw_zmq_is_hung_up_on(tw_socket *socket)
{
    const tw_own_socket *s = tw_own(socket);
    return s->dials && !tw_monitor_check_admission(&s->monitor, &(tw_error){0});
}

size_t tw_zmq_take_refused(tw_socket *socket)
{
    tw_own_socket *s = tw_own(socket);
    tw_own_update(s);
    const size_t frames = s->refused_frames;
    s->refused_frames = 0;
    return frames;
}

const char *tw_zmq_refusal(tw_socket *socket)
{
    const tw_monitor *m = &tw_own(socket)->monitor;
    return m->refusals > 0 ? m->refusal.message : NULL;
}

/* Looking */

static void account(tw_own_socket *s)
{
    account_for_refusals(s);
    if (s->keeps_track)
        account_for_hang_ups(s);
}

/* Returns the bytes that the peer has yet to read. */
static size_t settle(tw_own_socket *s)
{
    const tw_in_kernel in_kernel =
        s->ledger.written_bytes > 0 ? tw_monitor_in_kernel(&s->monitor) : (tw_in_kernel){0};
    const size_t unread = tw_ledger_settle(&s->ledger, in_kernel, s->monitor.peers);
    s->settle_at = s->ledger.written_bytes + SETTLE_BYTES;
    return unread;
}

static void look(tw_own_socket *s)
{
    const int code = errno;
    tw_monitor_update(&s->monitor);
    account(s);
    if (s->ledger.written_bytes > s->settle_at)
        (void)settle(s);
    errno = code;
}

void tw_own_update(tw_own_socket *s)
{
    tw_monitor_update(&s->monitor); /* first: a peer that read all and left has lost nothing */
    tw_ledger_advance(&s->ledger);
    account(s);
}

/* In any call on the socket, libzmq may drop the queue of a peer that has hung up or refused it. It
 * has told the monitor by then. So a look must follow each call that found frames queued, before
 * the ledger advances and takes them for written. But one that still has room at its only endpoint
 * has not been refused. */
static bool needs_look(const tw_own_socket *s, bool has_room)
{
    return s->keeps_track || (s->dials && (!has_room || s->endpoints > 1));
}

int tw_own_send(tw_own_socket *s, const tw_frame *frame, bool shares, int flags)
{
    tw_ledger_advance(&s->ledger);
    const bool has_backlog = s->ledger.first_queued != NULL;
    if (!s->keeps_track)
        (void)tw_ledger_settle(&s->ledger, (tw_in_kernel){0}, 0);
    if (!has_backlog && needs_look(s, true)) /* so that earlier news is not charged to this frame */
        look(s);
    const int result = tw_ledger_send(&s->ledger, s->head.handle, frame, shares, flags);
    if (result == 0)
        s->is_in_message = frame->more;
    if (has_backlog && needs_look(s, result == 0))
        look(s);
    return result;
}

static int get_events(tw_socket *socket)
{
    tw_own_socket *s = tw_own(socket);
    if (s)
        tw_ledger_advance(&s->ledger);
    const int events = tw_zmq_get(tw_zmq_handle(socket), ZMQ_EVENTS);
    if (s && s->ledger.first_queued && needs_look(s, events > 0 && events & ZMQ_POLLOUT))
        look(s);
    return events;
}

/* What the owner asks */

bool tw_zmq_has_room(tw_socket *socket)
{
    const int events = get_events(socket);
    return events < 0 || events & ZMQ_POLLOUT; /* a send will tell of the error */
}

tw_backlog tw_own_check(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user)
{
    tw_own_socket *s = tw_own(socket);
    tw_backlog backlog = {0};
    if (s) {
        tw_own_update(s);
        backlog.bytes = settle(s);
        backlog.is_unsure = s->keeps_track && (s->monitor.doubts > 0 ||
                                               s->monitor.open.candidates > s->monitor.peers);
        if (gives_up)
            tw_ledger_write_off(&s->ledger);
    }
    const int events = get_events(socket);
    backlog.connected = events > 0 && events & ZMQ_POLLOUT;
    if (s)
        tw_ledger_report(&s->ledger, lost, user);
    return backlog;
}

size_t tw_zmq_queued(tw_socket *socket)
{
    tw_ledger_advance(&tw_own(socket)->ledger);
    return tw_own(socket)->ledger.queued_frames;
}

/* A receiver on ipc:// whose queue is full drops what the kernel still has if its sender hangs up.
 */
size_t tw_zmq_unsent(tw_socket *socket)
{
    tw_own_socket *s = tw_own(socket);
    if (!s->has_queue || s->keeps_track)
        return 0;
    tw_own_update(s);
    const size_t queued = s->ledger.queued_frames;
    return queued > 0 ? queued : s->is_local && settle(s) > 0;
}

int tw_zmq_monitor_descriptor(tw_socket *socket)
{
    tw_own_socket *s = tw_own(socket);
    tw_monitor_update(&s->monitor); /* or it would not become readable */
    return s->monitor.events ? tw_zmq_get(s->monitor.events, ZMQ_FD) : -1;
}

void tw_zmq_count_peers(tw_socket *socket)
{
    tw_own_update(tw_own(socket));
}

unsigned tw_zmq_peers(tw_socket *socket)
{
    return tw_own(socket)->monitor.peers;
}
