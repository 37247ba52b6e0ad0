#include "transport/zmq/socket.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "transport/zmq/curve.h"
#include "transport/zmq/ledger.h"
#include "transport/zmq/libzmq.h"
#include "transport/zmq/monitor.h"
#include "transport/zmq/zap.h"

enum {
    LINGER_MS = 2000,
    DRAIN_MS = 1, /* between looks at what has left the queue */
    KEEPALIVE_S =
        15, /* or a receiver, which sends nothing, would never miss a host that vanished */
    REFUSAL_MS = 100,         /* the longest that a wait can go on after a refusal */
    SETTLE_BYTES = 256 << 10, /* that are sent between two looks at what the peer has read */
    HANG_UP_STEPS = 4,        /* by libzmq's engine, listener, session and socket, in turn */
};

typedef struct own_socket {
    tw_zmq_borrowed head;
    void *context;
    tw_pattern pattern;
    bool keeps_track, connects, is_lent, shares_context;
    bool is_in_message; /* between two parts of one, when it has room even without a peer */
    bool is_local;      /* it has an ipc:// endpoint */
    bool has_queue;     /* which closing would drop. Over inproc, the receiver has it */
    tw_monitor monitor;
    tw_ledger ledger;
    size_t settle_at; /* written bytes */
} own_socket;

_Static_assert(sizeof(tw_zmq_message) <= sizeof((tw_frame){0}.storage), "a frame holds a message");

static own_socket *own(tw_socket *socket)
{
    return ((tw_zmq_borrowed *)socket)->is_own ? (own_socket *)socket : NULL;
}

/* Records why the last call of libzmq failed. */
static bool refused(tw_error *error, const char *action, const char *object)
{
    return TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot %s %s: %s", action, object,
                   tw_zmq.strerror(errno));
}

static tw_status failure(tw_error *error, const char *action)
{
    if (errno == EAGAIN || errno == EINTR)
        return errno == EAGAIN ? TW_ERR_TIMEOUT : TW_ERR_INTERRUPTED;
    refused(error, action, "a message");
    return TW_ERR_SYSTEM;
}

/* Opening and closing */

/* ZMQ_LINGER alone would count from the close, however well the peer is reading. */
static void drain(tw_socket *socket)
{
    own_socket *s = own(socket);
    const int linger = s->has_queue && !s->keeps_track ? tw_zmq_get(s->head.handle, ZMQ_LINGER) : 0;
    size_t left = SIZE_MAX;
    for (uint64_t progressed = 0; linger > 0; tw_sleep(DRAIN_MS * TW_MS)) {
        tw_ledger_advance(&s->ledger);
        if (s->ledger.queued_bytes == 0)
            break;
        if (s->ledger.queued_bytes < left)
            progressed = tw_now();
        left = s->ledger.queued_bytes;
        if (tw_now() > progressed + (uint64_t)linger * TW_MS) {
            tw_zmq_set_linger(socket, 0);
            return;
        }
    }
}

/* zmq_close only starts to close. When the monitor ends, the socket has written what it could, and
 * its endpoints are free. */
static void close_and_wait(void *context, void *handle, tw_monitor *monitor)
{
    if (!monitor->events && !tw_monitor_open(monitor, context, handle))
        tw_monitor_close(monitor, handle);
    (void)tw_zmq.close(handle);
    while (monitor->events && tw_monitor_wait(monitor, TW_FOREVER))
        continue;
    tw_monitor_close(monitor, NULL);
}

static void close_socket(tw_socket *socket)
{
    own_socket *s = own(socket);
    if (!s)
        return;
    drain(socket);
    if (s->head.handle && s->shares_context) {
        close_and_wait(s->context, s->head.handle, &s->monitor);
    } else {
        tw_monitor_close(&s->monitor, s->head.handle);
        if (s->head.handle && !s->is_lent)
            (void)tw_zmq.close(s->head.handle);
    }
    tw_ledger_write_off(&s->ledger);
    tw_ledger_report(&s->ledger, NULL, NULL);
    if (s->shares_context)
        tw_zmq_unshare_context();
    free(s);
}

tw_socket *tw_zmq_open(void *context, tw_pattern pattern, bool keeps_track, tw_error *error)
{
    static const int types[] = {
        [TW_PUSH] = ZMQ_PUSH, [TW_PULL] = ZMQ_PULL, [TW_DEALER] = ZMQ_DEALER, [TW_REQ] = ZMQ_REQ,
        [TW_REP] = ZMQ_REP,   [TW_PUB] = ZMQ_PUB,   [TW_SUB] = ZMQ_SUB,       [TW_PAIR] = ZMQ_PAIR,
    };
    if (pattern < TW_PUSH || pattern > TW_PAIR) {
        tw_error_set(error, TW_ERR_ARGUMENT, 0, "%d is not a tw_pattern", (int)pattern);
        return NULL;
    }
    const bool shares_context = !context;
    own_socket *s =
        error->status == TW_OK && tw_zmq_check_descriptors(error) ? malloc(sizeof *s) : NULL;
    if (s && shares_context)
        context = tw_zmq_share_context(error);
    if (!s || !context) {
        (void)TW_NO_MEMORY(error); /* if for no other reason */
        free(s);
        return NULL;
    }
    void *handle = tw_zmq.socket(context, types[pattern]);
    *s = (own_socket){.head = {{&tw_zmq_transport}, handle, true},
                      .context = context,
                      .pattern = pattern,
                      .keeps_track = keeps_track,
                      .shares_context = shares_context,
                      .ledger.only_counts = !keeps_track};
    if (handle && tw_zmq_set(handle, ZMQ_SNDHWM, 0) && tw_zmq_set(handle, ZMQ_RCVHWM, 0) &&
        tw_zmq_set(handle, ZMQ_TCP_KEEPALIVE, 1) &&
        tw_zmq_set(handle, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_S) &&
        tw_zmq_set(handle, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_S) &&
        tw_zmq_set(handle, ZMQ_LINGER, keeps_track ? 0 : LINGER_MS) &&
        (pattern != TW_SUB || tw_zmq.setsockopt(handle, ZMQ_SUBSCRIBE, "", 0) == 0) &&
        (!keeps_track || tw_monitor_open(&s->monitor, context, handle)))
        return &s->head.base;
    refused(error, "open", "a socket");
    close_socket(&s->head.base);
    return NULL;
}

tw_socket *tw_zmq_adopt(void *handle, tw_pattern pattern, tw_error *error)
{
    own_socket *s = malloc(sizeof *s);
    if (!s) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    *s = (own_socket){
        .head = {{&tw_zmq_transport}, handle, true}, .pattern = pattern, .is_lent = true};
    return &s->head.base;
}

int tw_zmq_descriptor(const tw_socket *socket)
{
    return tw_zmq_get(tw_zmq_handle(socket), ZMQ_FD);
}

bool tw_zmq_last_endpoint(const tw_socket *socket, char *endpoint, size_t size)
{
    return tw_zmq.getsockopt(tw_zmq_handle(socket), ZMQ_LAST_ENDPOINT, endpoint, &size) == 0 &&
           *endpoint;
}

int tw_zmq_linger(const tw_socket *socket)
{
    return tw_zmq_get(tw_zmq_handle(socket), ZMQ_LINGER);
}

void tw_zmq_set_linger(tw_socket *socket, int linger)
{
    (void)tw_zmq_set(tw_zmq_handle(socket), ZMQ_LINGER, linger);
}

static bool limit_queues(tw_socket *socket, size_t messages, tw_error *error)
{
    void *handle = tw_zmq_handle(socket);
    if (!tw_check_queue_limit(messages, error))
        return false;
    /* A publisher would drop what a full queue cannot take. */
    return (tw_zmq_set(handle, ZMQ_SNDHWM, (int)messages) &&
            tw_zmq_set(handle, ZMQ_RCVHWM, (int)messages) &&
            (own(socket)->pattern != TW_PUB || tw_zmq_set(handle, ZMQ_XPUB_NODROP, 1))) ||
           refused(error, "limit", "a queue");
}

/* To bind an ipc endpoint, ZeroMQ deletes whatever has its path. An empty file may go: that is how
 * a name is reserved. */
bool tw_check_bindable(const char *endpoint, tw_error *error)
{
    struct stat status;
    return !tw_has_scheme(endpoint, "ipc://") || lstat(endpoint + strlen("ipc://"), &status) != 0 ||
           S_ISSOCK(status.st_mode) || (S_ISREG(status.st_mode) && status.st_size == 0) ||
           TW_FAIL(error, TW_ERR_ARGUMENT, 0, "binding %s would delete a file", endpoint);
}

/* A socket with neither a mechanism nor a ZAP domain admits ZeroMQ's first protocol, which has no
 * greeting. An HTTP client or server then passes for a peer, and gets its share of the frames.
 *
 * One that connects on this host is left so. With keys it would ask our ZAP handler, and libzmq
 * aborts if such an answer comes just as it connects again. */
static bool keep_strays_out(own_socket *s, bool binds, const char *endpoint)
{
    void *handle = s->head.handle;
    const bool needs_domain = (binds || tw_has_scheme(endpoint, "tcp://")) &&
                              tw_zmq_get(handle, ZMQ_MECHANISM) == ZMQ_NULL;
    return (!needs_domain || tw_zap_ensure_domain(handle)) &&
           (!binds || !s->keeps_track || tw_zmq_set(handle, ZMQ_HANDSHAKE_IVL, TW_HANDSHAKE_MS));
}

static bool attach_secured(own_socket *s, bool binds, const char *endpoint, bool has_keys,
                           tw_error *error)
{
    void *handle = s->head.handle;
    /* With ZMQ_IMMEDIATE no frame is taken for an absent peer, and a hang-up empties the queue. So
     * only a socket that keeps track of its frames may have it. */
    const bool is_watched = !binds && (has_keys || s->keeps_track);
    const bool is_immediate =
        !binds && s->keeps_track && s->pattern != TW_PULL && s->pattern != TW_SUB;
    s->connects |= is_watched;
    const bool attached =
        (!is_watched || s->monitor.events || tw_monitor_open(&s->monitor, s->context, handle)) &&
        (!is_immediate || tw_zmq_set(handle, ZMQ_IMMEDIATE, 1)) &&
        keep_strays_out(s, binds, endpoint) &&
        (!strchr(endpoint, '[') || tw_zmq_set(handle, ZMQ_IPV6, 1)) &&
        (binds ? tw_zmq.bind : tw_zmq.connect)(handle, endpoint) == 0;
    if (!attached)
        return refused(error, binds ? "bind" : "connect to", endpoint);
    s->has_queue |= !tw_has_scheme(endpoint, "inproc://");
    s->is_local |= tw_has_scheme(endpoint, "ipc://");
    if (is_watched && !s->keeps_track)
        tw_monitor_await_verdict(&s->monitor);
    return true;
}

static bool attach(tw_socket *socket, bool binds, const char *endpoint, tw_error *error)
{
    own_socket *s = own(socket);
    bool has_keys;
    return (!binds || tw_check_bindable(endpoint, error)) &&
           tw_secure(s->context, s->head.handle, binds, endpoint, &has_keys, error) &&
           attach_secured(s, binds, endpoint, has_keys, error);
}

bool tw_zmq_attach_local(tw_socket *socket, int listener, const char *endpoint, tw_error *error)
{
    own_socket *s = own(socket);
    (void)tw_zmq_set(s->head.handle, ZMQ_CURVE_SERVER, 0); /* an earlier endpoint's keys */
    const bool ok =
        (tw_zmq_set(s->head.handle, ZMQ_USE_FD, listener) || refused(error, "use", endpoint)) &&
        attach_secured(s, listener >= 0, endpoint, false, error);
    (void)tw_zmq_set(s->head.handle, ZMQ_USE_FD, -1);
    return ok;
}

/* Peers */

bool tw_zmq_watch_peers(tw_socket *socket, tw_error *error)
{
    own_socket *s = own(socket);
    return s->monitor.events || tw_monitor_open(&s->monitor, s->context, s->head.handle) ||
           refused(error, "watch", "a socket");
}

int tw_zmq_monitor_descriptor(tw_socket *socket)
{
    own_socket *s = own(socket);
    tw_monitor_update(&s->monitor); /* or it would not become readable */
    return s->monitor.events ? tw_zmq_get(s->monitor.events, ZMQ_FD) : -1;
}

void tw_zmq_count_peers(tw_socket *socket)
{
    tw_monitor_update(&own(socket)->monitor);
}

unsigned tw_zmq_peers(tw_socket *socket)
{
    return own(socket)->monitor.peers;
}

/* What becomes of frames */

/* Lets libzmq pass the news of a hang-up on to the socket, which until then would take frames for
 * that peer. Returns whether the socket then shows signs of a peer: it has a frame, or room. */
static bool catch_up(own_socket *s)
{
    for (int step = 0; step < HANG_UP_STEPS; step++) {
        (void)tw_zmq_get(s->head.handle, ZMQ_EVENTS);
        tw_zmq_await_writes(&s->head.base);
    }
    return tw_ledger_is_pending(&s->ledger) ||
           (!s->is_in_message && tw_zmq_get(s->head.handle, ZMQ_EVENTS) & ZMQ_POLLOUT);
}

/* The socket can often tell sooner than the monitor whether a peer has gone. */
static void resolve_doubts(own_socket *s)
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
static void account_for_hang_ups(own_socket *s)
{
    tw_monitor *m = &s->monitor;
    if (!m->has_new_doubt && !m->hung_up && !(m->doubts > 0 && tw_monitor_outlasts_strays(m)))
        return;
    resolve_doubts(s);
    if (m->has_new_doubt && s->ledger.first_queued)
        tw_ledger_set_aside(&s->ledger);
    if (m->hung_up)
        tw_ledger_write_off_aside(&s->ledger);
    else if (m->doubts == 0)
        tw_ledger_restore(&s->ledger);
    m->has_new_doubt = m->hung_up = false;
}

/* Returns the bytes that the peer has yet to read. */
static size_t take_stock(own_socket *s)
{
    if (s->keeps_track)
        account_for_hang_ups(s);
    const size_t in_kernel = s->ledger.written_bytes > 0 ? tw_monitor_in_kernel(&s->monitor) : 0;
    const size_t unread = tw_ledger_settle(&s->ledger, in_kernel);
    s->settle_at = s->ledger.written_bytes + SETTLE_BYTES;
    return unread;
}

/* In any call on the socket, libzmq may drop the queue of a peer that has hung up. It has told the
 * monitor by then. So this must follow each call that found frames queued, before the ledger
 * advances and takes them for written. */
static void look_for_hang_up(own_socket *s)
{
    const int code = errno;
    tw_monitor_update(&s->monitor);
    if (s->monitor.has_new_doubt || s->ledger.written_bytes > s->settle_at)
        (void)take_stock(s);
    errno = code;
}

static int get_events(tw_socket *socket)
{
    own_socket *s = own(socket);
    if (s)
        tw_ledger_advance(&s->ledger);
    const int events = tw_zmq_get(tw_zmq_handle(socket), ZMQ_EVENTS);
    if (s && s->keeps_track && s->ledger.first_queued)
        look_for_hang_up(s);
    return events;
}

bool tw_zmq_has_room(tw_socket *socket)
{
    const int events = get_events(socket);
    return events < 0 || events & ZMQ_POLLOUT; /* a send will tell of the error */
}

static tw_backlog check(tw_socket *socket, bool gives_up, tw_undelivered_fn *lost, void *user)
{
    own_socket *s = own(socket);
    tw_backlog backlog = {0};
    if (s) {
        tw_monitor_update(&s->monitor); /* first: a peer that read all and left has lost nothing */
        tw_ledger_advance(&s->ledger);
        backlog.bytes = take_stock(s);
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
    tw_ledger_advance(&own(socket)->ledger);
    return own(socket)->ledger.queued_frames;
}

/* A receiver on ipc:// whose queue is full drops what the kernel still has if its sender hangs up.
 */
size_t tw_zmq_unsent(tw_socket *socket)
{
    own_socket *s = own(socket);
    if (!s->has_queue || s->keeps_track)
        return 0;
    tw_monitor_update(&s->monitor);
    const size_t queued = tw_zmq_queued(socket);
    return queued > 0 ? queued : s->is_local && take_stock(s) > 0;
}

/* libzmq's thread lets go of a small frame before it writes it. It does one thing at a time, so it
 * has done that once it has closed a socket that came later. */
void tw_zmq_await_writes(tw_socket *socket)
{
    const own_socket *s = own(socket);
    void *later = s->has_queue ? tw_zmq.socket(s->context, ZMQ_PULL) : NULL;
    if (later) {
        (void)tw_zmq.connect(later, "ipc:///dev/null");
        close_and_wait(s->context, later, &(tw_monitor){0});
    }
}

/* Sending and receiving */

static void release_block(void *bytes, void *block)
{
    (void)bytes;
    tw_block_release(block);
}

/* A message with the bytes of a frame that is in a block, or that ZeroMQ has received. */
static int share(tw_frame *frame, tw_zmq_message *message)
{
    if (!frame->block) {
        (void)tw_zmq.msg_init(message);
        return tw_zmq.msg_copy(message, frame->storage);
    }
    const int result = tw_zmq.msg_init_data(message, (void *)frame->bytes.data, frame->bytes.size,
                                            release_block, frame->block);
    if (result == 0)
        (void)tw_block_hold(frame->block);
    return result;
}

static int send_tracked(own_socket *s, const tw_frame *frame, bool shares, int flags)
{
    tw_ledger_advance(&s->ledger);
    const bool has_backlog = s->ledger.first_queued != NULL;
    if (!has_backlog) /* so that a peer which left earlier is not charged with this frame */
        look_for_hang_up(s);
    const int result = tw_ledger_send(&s->ledger, s->head.handle, frame, shares, flags);
    if (result == 0)
        s->is_in_message = frame->more;
    if (has_backlog)
        look_for_hang_up(s);
    return result;
}

static int send_now(tw_socket *socket, tw_frame *frame, int flags)
{
    own_socket *s = own(socket);
    void *handle = tw_zmq_handle(socket);
    const bool shares = frame->owner == &tw_zmq_transport;
    flags |= frame->more ? ZMQ_SNDMORE : 0;
    if (s && s->keeps_track)
        return send_tracked(s, frame, shares, flags);
    if (s && s->has_queue) {
        tw_ledger_advance(&s->ledger);
        (void)tw_ledger_settle(&s->ledger, 0);
        return tw_ledger_send(&s->ledger, handle, frame, shares, flags);
    }
    if (!shares && !frame->block)
        return tw_zmq.send(handle, frame->bytes.data, frame->bytes.size, flags);

    tw_zmq_message message;
    if (share(frame, &message) != 0)
        return -1;
    if (tw_zmq.msg_send(&message, handle, flags) >= 0)
        return 0;
    const int code = errno;
    (void)tw_zmq.msg_close(&message);
    errno = code;
    return -1;
}

static int receive_now(tw_socket *socket, tw_frame *frame, int flags)
{
    (void)tw_zmq.msg_init(frame->storage); /* an empty message needs no closing */
    if (tw_zmq.msg_recv(frame->storage, tw_zmq_handle(socket), flags) < 0)
        return -1;
    frame->bytes = tw_zmq_bytes(frame->storage);
    frame->slots = (tw_slots){0};
    frame->more = tw_zmq.msg_more(frame->storage);
    frame->owner = &tw_zmq_transport;
    frame->block = NULL;
    return 0;
}

tw_status tw_zmq_receive_as_set(tw_socket *socket, tw_frame *frame, int flags, tw_error *error)
{
    return receive_now(socket, frame, flags) >= 0 ? TW_OK : failure(error, "receive");
}

/* A socket that may be refused waits in slices, to find out. */
TW_INLINE tw_status transfer(tw_socket *socket, bool sends, tw_frame *frame, int timeout,
                             tw_error *error)
{
    own_socket *s = own(socket);
    for (;;) {
        const bool is_sliced = s && s->connects && (timeout < 0 || timeout > REFUSAL_MS);
        const int slice = is_sliced ? REFUSAL_MS : timeout < 0 ? -1 : timeout;
        const int flags = timeout == 0 ? ZMQ_DONTWAIT : 0;
        if ((flags ||
             tw_zmq_set(tw_zmq_handle(socket), sends ? ZMQ_SNDTIMEO : ZMQ_RCVTIMEO, slice)) &&
            (sends ? send_now : receive_now)(socket, frame, flags) >= 0)
            return TW_OK;
        const tw_status status = failure(error, sends ? "send" : "receive");
        if (status != TW_ERR_TIMEOUT || !s || !s->monitor.events)
            return status;
        tw_monitor_update(&s->monitor);
        (void)take_stock(s);
        if (s->connects && !tw_monitor_check_admission(&s->monitor, error))
            return TW_ERR_SYSTEM;
        if (!is_sliced)
            return status;
        timeout -= timeout > 0 ? slice : 0;
    }
}

static tw_status send_frame(tw_socket *socket, const tw_frame *frame, int timeout, tw_error *error)
{
    own_socket *s = own(socket);
    if (s && s->connects && !s->keeps_track) {
        tw_monitor_update(&s->monitor);
        if (!tw_monitor_check_admission(&s->monitor, error))
            return TW_ERR_SYSTEM;
    }
    return transfer(socket, true, (tw_frame *)frame, timeout, error);
}

static tw_status receive_frame(tw_socket *socket, tw_frame *frame, int timeout, tw_error *error)
{
    return transfer(socket, false, frame, timeout, error);
}

void tw_zmq_move_frame(tw_frame *to, tw_frame *from)
{
    (void)tw_zmq.msg_init(to->storage);
    (void)tw_zmq.msg_move(to->storage, from->storage);
    to->bytes = tw_zmq_bytes(to->storage);
    to->slots = from->slots;
    to->more = from->more;
    to->owner = from->owner;
    to->block = NULL;
    from->owner = NULL;
}

/* Only a message that has come over a connection has its peer's properties. */
bool tw_zmq_is_private(const tw_frame *frame)
{
    return tw_zmq.msg_get(frame->storage, ZMQ_SHARED) == 0 &&
           tw_zmq.msg_gets(frame->storage, "Socket-Type");
}

static void release_frame(tw_frame *frame)
{
    (void)tw_zmq.msg_close(frame->storage);
}

const tw_transport tw_zmq_transport = {
    .attach = attach,
    .limit = limit_queues,
    .send = send_frame,
    .receive = receive_frame,
    .release = release_frame,
    .check = check,
    .close = close_socket,
};
