#include "transport/link/sender.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#include "shm/memory.h"
#include "transport/link/marker.h"
#include "transport/zmq/socket.h"

enum {
    KERNEL_BUFFER = 256 << 10, /* about what ZeroMQ's connection would hold beyond its queues */
    PROOF_MS = 60000,          /* after which a receiver is taken to have missed the first marker */
};

/* ZeroMQ */

static tw_status send_by_zmq(const tw_sender *s, const tw_frame *frame, tw_error *error)
{
    tw_socket *zmq = s->end->zmq;
    if (!zmq) {
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot send a message: its receiver has gone");
        return TW_ERR_SYSTEM;
    }
    tw_status status = zmq->transport->send(zmq, frame, TW_NO_WAIT, error);
    if (status == TW_ERR_TIMEOUT && tw_zmq_has_room(zmq))
        status = zmq->transport->send(zmq, frame, TW_NO_WAIT, error);
    return status;
}

static TW_COLD tw_status send_inlined(const tw_sender *s, const tw_frame *frame, tw_error *error)
{
    if (s->end->zmq && !tw_zmq_has_room(s->end->zmq))
        return TW_ERR_TIMEOUT;
    const tw_frame whole = {tw_inlined(frame->bytes, frame->slots, error), .more = frame->more};
    const tw_status status = whole.bytes.data ? send_by_zmq(s, &whole, error) : error->status;
    free((void *)whole.bytes.data);
    return status;
}

static bool send_marker(const tw_sender *s, uint64_t secret)
{
    const tw_marker marker = {TW_MARKER_MAGIC, s->pipe->id, secret};
    const tw_frame frame = {.bytes = {(const uint8_t *)&marker, sizeof marker}};
    return send_by_zmq(s, &frame, &(tw_error){0}) == TW_OK;
}

/* Starting a pipe */

static void set_measured(tw_sender *s, const tw_pipe *pipe)
{
    (void)pthread_mutex_lock(&s->lock);
    s->measured = pipe;
    (void)pthread_mutex_unlock(&s->lock);
}

static void close_pipe(tw_sender *s)
{
    set_measured(s, NULL);
    tw_pipe_destroy(s->pipe);
    s->pipe = NULL;
    s->secret = 0;
}

static uint64_t random_number(void)
{
    uint64_t number;
    return getrandom(&number, sizeof number, 0) == sizeof number ? number : 0;
}

static bool start_pipe(tw_sender *s, int connection)
{
    s->pipe = tw_pipe_create(&s->end->events, connection);
    if (s->pipe && !tw_pipe_greet(s->pipe, random_number()))
        close_pipe(s);
    return s->pipe != NULL;
}

bool tw_sender_connect(tw_sender *s, int connection, uint64_t limit)
{
    s->limit = limit;
    if (start_pipe(s, connection))
        s->pipe->is_open = true;
    set_measured(s, s->pipe);
    return s->pipe != NULL;
}

/* A marker cannot be addressed, and peers take turns, so a pipe is only for a sole peer. A receiver
 * dials once ZeroMQ has brought it a frame, so by then it is among those counted. */
static bool has_one_peer(const tw_link_end *end)
{
    return end->endpoint && (!end->binds || tw_zmq_peers(end->zmq) == 1);
}

static void accept_receivers(tw_sender *s)
{
    tw_link_end *end = s->end;
    for (int connection; (connection = tw_address_accept(end->listener, end->endpoint)) >= 0;) {
        tw_zmq_count_peers(end->zmq);
        if (!s->pipe && has_one_peer(end))
            (void)start_pipe(s, connection);
        else
            tw_close(&connection);
    }
    end->listener_seen = errno != EAGAIN;
}

bool tw_sender_has_pipe(const tw_sender *s)
{
    return s->pipe && !tw_pipe_is_deserted(s->pipe) &&
           (s->pipe->is_open || (s->secret && tw_ring_peer(&s->pipe->ring)->proof == s->secret));
}

/* After a frame, so that the marker does not take that frame's place in a queue. */
static void offer_pipe(tw_sender *s)
{
    tw_link_end *end = s->end;
    if (end->listener_seen && end->listener >= 0)
        accept_receivers(s);
    if (!s->pipe)
        (void)start_pipe(s, tw_end_dial(end, TW_SERVICE_PULL));
    const uint64_t secret = s->pipe && !s->secret ? random_number() : 0;
    if (secret && send_marker(s, secret)) {
        s->secret = secret;
        s->pipe->deadline = end->now + PROOF_MS * TW_MS;
    }
}

static void open_pipe(tw_sender *s)
{
    if (s->is_mid_message || !tw_sender_has_pipe(s) || !send_marker(s, 0))
        return;
    const uint64_t own = tw_zmq_queue_limit(s->end->zmq);
    const uint64_t theirs = tw_ring_peer(&s->pipe->ring)->limit;
    s->limit = own && theirs ? own + theirs : 0;
    s->pipe->is_open = true;
    s->end->pause = 0;
    set_measured(s, s->pipe);
}

/* Ending one */

static bool is_unwanted(const tw_sender *s)
{
    const tw_pipe *pipe = s->pipe;
    return !has_one_peer(s->end) || tw_ring_peer(&pipe->ring)->flags & TW_PIPE_REFUSES ||
           (!pipe->is_open && s->secret && s->end->now > pipe->deadline && !tw_sender_has_pipe(s));
}

static void check_pipe(tw_sender *s)
{
    tw_pipe *pipe = s->pipe;
    if (tw_pipe_is_deserted(pipe)) {
        if (pipe->is_open && s->end->zmq) {
            set_measured(s, NULL);
            pipe->sent = pipe->ring.frames;
            tw_ring_take_back(&pipe->ring);
            s->returned = pipe;
            s->pipe = NULL;
        }
        close_pipe(s);
    } else if (s->end->zmq && is_unwanted(s)) {
        close_pipe(s);
    }
}

void tw_sender_tend(tw_sender *s)
{
    if (s->end->monitor_seen)
        tw_zmq_count_peers(s->end->zmq);
    if (s->pipe)
        check_pipe(s);
}

/* The bytes of the next frame of a returned pipe, to be freed. NULL at its end. */
static uint8_t *peek_returned(const tw_pipe *pipe, tw_ring_entry *entry)
{
    if (pipe->ring.frames >= pipe->sent || tw_ring_is_empty(&pipe->ring) ||
        !tw_ring_peek(&pipe->ring, entry))
        return NULL;
    uint8_t *bytes = malloc(entry->size + 1);
    if (bytes && tw_ring_copy(&pipe->ring, entry, bytes))
        return bytes;
    free(bytes);
    return NULL;
}

/* ZeroMQ would have kept them for the next receiver. But a slot goes with the one that had it. */
static TW_COLD tw_status resend_returned(tw_sender *s, tw_error *error)
{
    tw_ring_entry entry;
    for (uint8_t *bytes; (bytes = peek_returned(s->returned, &entry));) {
        const tw_frame frame = {.bytes = {bytes, entry.size}};
        const tw_status status = tw_has_pooled(frame.bytes) ? TW_OK : send_by_zmq(s, &frame, error);
        free(bytes);
        if (status != TW_OK)
            return status;
        tw_ring_skip(&s->returned->ring, &entry);
    }
    tw_pipe_destroy(s->returned);
    s->returned = NULL;
    return TW_OK;
}

static void report_returned(tw_sender *s, tw_undelivered_fn *lost, void *user)
{
    tw_pipe *pipe = s->returned;
    s->returned = NULL; /* first, since `lost` may send */
    tw_ring_entry entry;
    for (uint8_t *bytes; (bytes = peek_returned(pipe, &entry)); free(bytes)) {
        tw_ring_skip(&pipe->ring, &entry);
        lost(user, (tw_span){bytes, entry.size});
    }
    tw_pipe_destroy(pipe);
}

typedef struct loss_handler {
    tw_undelivered_fn *lost;
    void *user;
} loss_handler;

static void report_unless_marker(void *user, tw_span frame)
{
    const loss_handler *l = user;
    if (!tw_is_marker(frame))
        l->lost(l->user, frame);
}

tw_backlog tw_sender_check(tw_sender *s, bool gives_up, tw_undelivered_fn *lost, void *user)
{
    /* What is in a pipe is the receiver's already: it can read that after this end has gone. */
    tw_socket *zmq = s->end->zmq;
    s->reports_losses = true;
    const tw_backlog backlog =
        zmq->transport->check(zmq, gives_up, report_unless_marker, &(loss_handler){lost, user});
    if (s->returned)
        report_returned(s, lost, user);
    return backlog;
}

bool tw_sender_flush(tw_sender *s)
{
    return !s->returned || (!s->reports_losses && resend_returned(s, &(tw_error){0}) == TW_OK);
}

size_t tw_sender_unread(tw_sender *s, pid_t *receiver)
{
    size_t bytes = 0;
    *receiver = 0;
    (void)pthread_mutex_lock(&s->lock);
    if (s->measured) {
        tw_ring_own(&s->measured->ring)->flags |= TW_PIPE_MEASURED;
        bytes = tw_ring_unread(&s->measured->ring);
        *receiver = tw_pipe_peer(s->measured);
    }
    (void)pthread_mutex_unlock(&s->lock);
    return bytes;
}

void tw_sender_reset(tw_sender *s)
{
    tw_pipe_destroy(s->returned);
    close_pipe(s);
}

/* Sending */

/* Sees to whatever must come before the next frame. */
static tw_status prepare(tw_sender *s, tw_error *error)
{
    if (s->pipe)
        check_pipe(s);
    if (TW_UNLIKELY(s->returned))
        return s->reports_losses && s->returned->ring.frames < s->returned->sent
                   ? TW_ERR_TIMEOUT
                   : resend_returned(s, error);
    if (s->pipe && !s->pipe->is_open)
        open_pipe(s);
    const bool is_full = s->pipe && s->pipe->is_open && s->limit &&
                         tw_pipe_is_full(s->pipe, s->limit, s->end->zmq ? KERNEL_BUFFER : 0);
    return is_full ? TW_ERR_TIMEOUT : TW_OK;
}

bool tw_sender_has_room(tw_sender *s)
{
    return prepare(s, &(tw_error){0}) != TW_ERR_TIMEOUT &&
           ((s->pipe && s->pipe->is_open) || !s->end->zmq || tw_zmq_has_room(s->end->zmq));
}

/* False with no error if the frame had better go another way. */
static bool send_by_pipe(tw_sender *s, const tw_frame *frame, tw_error *error)
{
    uint64_t pooled = 0;
    if (frame->more || (s->end->zmq && !tw_ring_has_room(&s->pipe->ring, frame->bytes.size)) ||
        !tw_pipe_send(s->pipe, frame, &pooled, error))
        return false;
    if (s->counters)
        tw_count(&s->counters->linked, 1);
    if (s->counters && pooled)
        tw_count(&s->counters->pooled_bytes, pooled);
    return true;
}

tw_status tw_sender_send(tw_sender *s, const tw_frame *frame, tw_error *error)
{
    tw_status status = prepare(s, error);
    if (status != TW_OK)
        return status;
    if (s->pipe && s->pipe->is_open) {
        if (send_by_pipe(s, frame, error))
            return TW_OK;
        close_pipe(s);
        if (error->status != TW_OK)
            return error->status;
    }
    status = frame->slots.count > 0 ? send_inlined(s, frame, error) : send_by_zmq(s, frame, error);
    if (status == TW_OK)
        s->is_mid_message = frame->more;
    if (status == TW_OK && !frame->more)
        offer_pipe(s);
    return status;
}
