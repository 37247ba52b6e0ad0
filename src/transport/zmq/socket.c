#include "transport/zmq/socket.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "transport/zmq/curve.h"
#include "transport/zmq/libzmq.h"
#include "transport/zmq/own_socket.h"
#include "transport/zmq/zap.h"

enum {
    LINGER_MS = 2000,
    DRAIN_MS = 1, /* between looks at what has left the queue */
    KEEPALIVE_S =
        15, /* or a receiver, which sends nothing, would never miss a host that vanished */
    REFUSAL_MS = 100, /* the longest that a wait can go on after a refusal */
};

_Static_assert(sizeof(tw_zmq_message) <= sizeof((tw_frame){0}.storage), "a frame holds a message");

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
    tw_own_socket *s = tw_own(socket);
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

static void close_socket(tw_socket *socket)
{
    tw_own_socket *s = tw_own(socket);
    if (!s)
        return;
    drain(socket);
    if (s->head.handle && s->shares_context) {
        tw_monitor_close_socket(&s->monitor, s->context, s->head.handle);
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
    tw_own_socket *s =
        error->status == TW_OK && tw_zmq_check_descriptors(error) ? malloc(sizeof *s) : NULL;
    if (s && shares_context)
        context = tw_zmq_share_context(error);
    if (!s || !context) {
        (void)TW_NO_MEMORY(error); /* if for no other reason */
        free(s);
        return NULL;
    }
    void *handle = tw_zmq.socket(context, types[pattern]);
    *s = (tw_own_socket){.head = {{&tw_zmq_transport}, handle, true},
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
    tw_own_socket *s = malloc(sizeof *s);
    if (!s) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    *s = (tw_own_socket){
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
            (tw_own(socket)->pattern != TW_PUB || tw_zmq_set(handle, ZMQ_XPUB_NODROP, 1))) ||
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
 * With a domain it asks the context's ZAP handler, if there is one, and libzmq aborts if the answer
 * comes just as it connects again. So one that connects gets none where there may be a handler. */
static bool keep_strays_out(tw_own_socket *s, bool binds, tw_key_use keys)
{
    void *handle = s->head.handle;
    const bool is_safe = binds || (keys == TW_KEYS_NONE && tw_zmq_is_shared_context(s->context));
    const bool is_open = tw_zmq_get(handle, ZMQ_MECHANISM) == ZMQ_NULL;
    s->is_gullible |= is_open && !is_safe;
    return (!is_open || !is_safe || tw_zap_ensure_domain(handle)) &&
           (!binds || !s->keeps_track || tw_zmq_set(handle, ZMQ_HANDSHAKE_IVL, TW_HANDSHAKE_MS));
}

static bool attach_secured(tw_own_socket *s, bool binds, const char *endpoint, tw_key_use keys,
                           tw_error *error)
{
    void *handle = s->head.handle;
    const bool is_inproc = tw_has_scheme(endpoint, "inproc://");
    const bool dials = !binds && !is_inproc, has_keys = dials && keys == TW_KEYS_IN_USE;
    /* With ZMQ_IMMEDIATE no frame is taken for an absent peer, and a hang-up empties the queue. So
     * only a socket that keeps track of its frames may have it. */
    const bool is_immediate =
        !binds && s->keeps_track && s->pattern != TW_PULL && s->pattern != TW_SUB;
    const bool attached =
        (!dials || s->monitor.events || tw_monitor_open(&s->monitor, s->context, handle)) &&
        (!is_immediate || tw_zmq_set(handle, ZMQ_IMMEDIATE, 1)) &&
        keep_strays_out(s, binds, keys) &&
        (!strchr(endpoint, '[') || tw_zmq_set(handle, ZMQ_IPV6, 1)) &&
        (binds ? tw_zmq.bind : tw_zmq.connect)(handle, endpoint) == 0;
    if (!attached)
        return refused(error, binds ? "bind" : "connect to", endpoint);
    s->endpoints++;
    s->dials |= dials;
    s->has_keys |= has_keys;
    s->sheds_frames |= is_inproc || s->pattern == TW_PUB || tw_zmq_get(handle, ZMQ_CONFLATE) > 0;
    s->has_queue |= !is_inproc;
    s->is_local |= tw_has_scheme(endpoint, "ipc://");
    if (has_keys && !s->keeps_track)
        tw_monitor_await_verdict(&s->monitor);
    return true;
}

static bool attach(tw_socket *socket, bool binds, const char *endpoint, tw_error *error)
{
    tw_own_socket *s = tw_own(socket);
    tw_key_use keys;
    return (!binds || tw_check_bindable(endpoint, error)) &&
           tw_secure(s->context, s->head.handle, binds, endpoint, &keys, error) &&
           attach_secured(s, binds, endpoint, keys, error);
}

bool tw_zmq_attach_local(tw_socket *socket, int listener, const char *endpoint, bool has_key_folder,
                         tw_error *error)
{
    tw_own_socket *s = tw_own(socket);
    const tw_key_use keys = has_key_folder ? TW_KEYS_ELSEWHERE : TW_KEYS_NONE;
    (void)tw_zmq_set(s->head.handle, ZMQ_CURVE_SERVER, 0); /* an earlier endpoint's keys */
    const bool ok =
        (tw_zmq_set(s->head.handle, ZMQ_USE_FD, listener) || refused(error, "use", endpoint)) &&
        attach_secured(s, listener >= 0, endpoint, keys, error);
    (void)tw_zmq_set(s->head.handle, ZMQ_USE_FD, -1);
    return ok;
}

bool tw_zmq_watch_peers(tw_socket *socket, tw_error *error)
{
    tw_own_socket *s = tw_own(socket);
    return s->monitor.events || tw_monitor_open(&s->monitor, s->context, s->head.handle) ||
           refused(error, "watch", "a socket");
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

static int send_now(tw_socket *socket, tw_frame *frame, int flags)
{
    tw_own_socket *s = tw_own(socket);
    void *handle = tw_zmq_handle(socket);
    const bool shares = frame->owner == &tw_zmq_transport;
    flags |= frame->more ? ZMQ_SNDMORE : 0;
    if (s && (s->keeps_track || s->has_queue))
        return tw_own_send(s, frame, shares, flags);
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

/* If it times out, the socket has heard all that its monitor has to tell. */
TW_INLINE tw_status attempt(tw_socket *socket, bool sends, tw_frame *frame, int timeout,
                            tw_error *error)
{
    const int flags = timeout == 0 ? ZMQ_DONTWAIT : 0;
    if ((flags || tw_zmq_set(tw_zmq_handle(socket), sends ? ZMQ_SNDTIMEO : ZMQ_RCVTIMEO,
                             timeout < 0 ? -1 : timeout)) &&
        (sends ? send_now : receive_now)(socket, frame, flags) >= 0)
        return TW_OK;
    const tw_status status = failure(error, sends ? "send" : "receive");
    tw_own_socket *s = tw_own(socket);
    if (status == TW_ERR_TIMEOUT && s && s->monitor.events)
        tw_own_update(s);
    return status;
}

/* To ask the monitor costs as much as the rest, so a caller that polls asks once in a tick. */
tw_status tw_zmq_try_to_receive(tw_socket *socket, tw_frame *frame, tw_error *error)
{
    if (receive_now(socket, frame, ZMQ_DONTWAIT) >= 0)
        return TW_OK;
    const tw_status status = failure(error, "receive");
    tw_own_socket *s = tw_own(socket);
    if (s->dials && s->polled_at != tw_roughly_now()) {
        s->polled_at = tw_roughly_now();
        tw_own_update(s);
    }
    return status;
}

/* Sleeps until the socket has a frame or its monitor has news, which takes from `timeout`. False if
 * a signal came instead. */
static bool await_frame_or_news(const tw_own_socket *s, int *timeout)
{
    tw_zmq_poll_item items[] = {{.socket = s->head.handle, .events = ZMQ_POLLIN},
                                {.socket = s->monitor.events, .events = ZMQ_POLLIN}};
    const uint64_t start = tw_now();
    const bool has_woken = tw_zmq.poll(items, TW_COUNT(items), *timeout) >= 0 || errno != EINTR;
    *timeout = tw_time_left(start, *timeout);
    return has_woken;
}

/* libzmq does not end a wait when it is refused. So a socket that dials waits in slices, and a
 * receive that finds nothing in one sleeps where the monitor can wake it. */
TW_INLINE tw_status transfer(tw_socket *socket, bool sends, tw_frame *frame, int timeout,
                             tw_error *error)
{
    const tw_own_socket *s = tw_own(socket);
    if (!s || !s->dials)
        return attempt(socket, sends, frame, timeout, error);
    for (;;) {
        const int slice = timeout < 0 || timeout > REFUSAL_MS ? REFUSAL_MS : timeout;
        const tw_status status = attempt(socket, sends, frame, slice, error);
        if (status == TW_ERR_TIMEOUT && !tw_zmq_check_admission(socket, error))
            return TW_ERR_SYSTEM;
        if (status != TW_ERR_TIMEOUT || slice == timeout)
            return status;
        timeout -= timeout > 0 ? slice : 0;
        if (!sends && !await_frame_or_news(s, &timeout))
            return TW_ERR_INTERRUPTED;
    }
}

/* A socket that is refused may still take frames: a publisher does, and one with the wrong keys. */
static tw_status send_frame(tw_socket *socket, const tw_frame *frame, int timeout, tw_error *error)
{
    tw_own_socket *s = tw_own(socket);
    if (s && s->dials && (s->has_keys || s->monitor.peers == 0)) {
        tw_own_update(s);
        if (!tw_zmq_check_admission(socket, error))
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
    .check = tw_own_check,
    .close = close_socket,
};
