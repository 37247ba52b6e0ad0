#include "transport/link/receiver.h"

#include <errno.h>
#include <stdlib.h>

#include "shm/memory.h"
#include "transport/link/marker.h"
#include "transport/zmq/socket.h"

enum {
    DESCRIPTOR_SHARE = 16, /* of the process's descriptors, for each pipe. One takes three */
    SHORTAGE_MS = 10,      /* between tries to get a descriptor */
    MARKER_MS = 3000,      /* of silence on ZeroMQ, after which a marker is not on its way */
};

/* The set of pipes */

void tw_receiver_init(tw_receiver *r, tw_link_end *end)
{
    *r = (tw_receiver){.end = end, .lock = PTHREAD_MUTEX_INITIALIZER, .spare = -1};
}

void tw_receiver_reset(tw_receiver *r)
{
    while (r->count > 0)
        tw_pipe_destroy(r->pipes[--r->count]);
    free((void *)r->pipes);
    tw_frame_release(&r->next);
    tw_close(&r->spare);
}

static bool add_pipe(tw_receiver *r, int connection)
{
    tw_pipe *pipe = tw_pipe_create(&r->end->events, connection);
    if (!pipe)
        return false;
    if (r->spare < 0)
        r->spare = tw_open_spare();
    (void)pthread_mutex_lock(&r->lock);
    tw_pipe **pipes = r->spare >= 0 && r->count < tw_descriptor_limit() / DESCRIPTOR_SHARE
                          ? (tw_pipe **)realloc((void *)r->pipes, (r->count + 1) * sizeof *pipes)
                          : NULL;
    if (pipes) {
        r->pipes = pipes;
        pipes[r->count++] = pipe;
    }
    (void)pthread_mutex_unlock(&r->lock);
    if (!pipes)
        tw_pipe_destroy(pipe);
    return pipes != NULL;
}

static void remove_pipe(tw_receiver *r, tw_pipe *pipe)
{
    size_t index = 0;
    while (r->pipes[index] != pipe)
        index++;
    (void)pthread_mutex_lock(&r->lock);
    r->pipes[index] = r->pipes[--r->count];
    (void)pthread_mutex_unlock(&r->lock);
    r->open_count -= pipe->is_open;
    tw_pipe_destroy(pipe);
}

static void open_pipe(tw_receiver *r, tw_pipe *pipe)
{
    pipe->is_open = true;
    pipe->deadline = 0;
    r->open_count++;
    r->end->pause = 0;
    tw_ring_will_sleep(&pipe->ring); /* its owner may have said so to the others already */
}

bool tw_receiver_connect(tw_receiver *r, int connection)
{
    return add_pipe(r, connection);
}

static void accept_senders(tw_receiver *r)
{
    tw_link_end *end = r->end;
    int connection;
    while ((connection = tw_address_accept(end->listener, end->endpoint)) >= 0)
        (void)add_pipe(r, connection);
    end->listener_seen = errno != EAGAIN;
}

/* False if the pipe is of no use. */
static bool take_greeting(tw_receiver *r, tw_pipe *pipe)
{
    if (pipe->ring.states)
        return true;
    (void)pthread_mutex_lock(&r->lock);
    const tw_handed result = tw_pipe_take_greeting(pipe);
    (void)pthread_mutex_unlock(&r->lock);
    if (result == TW_HANDED && !r->end->zmq)
        open_pipe(r, pipe);
    return result == TW_HANDED || result == TW_HANDED_NOTHING;
}

/* A pipe whose sender has left before its second marker came. If the marker never does, then either
 * the sender was killed, and its earlier frames are lost too, or ZeroMQ gave it to a peer that had
 * just joined, and the sender closed the pipe on finding that out. False if the pipe is to go. */
static bool await_marker(tw_receiver *r, tw_pipe *pipe)
{
    const tw_link_end *end = r->end;
    const uint64_t patience = MARKER_MS * TW_MS;
    if (!pipe->is_proven || tw_ring_is_empty(&pipe->ring))
        return false;
    if (!pipe->deadline)
        pipe->deadline = end->now + patience;
    if (end->now < pipe->deadline || end->now < r->heard + patience || end->zmq_seen ||
        r->next.owner) {
        tw_events_alarm(&end->events, patience);
        return true;
    }
    if (tw_ring_peer(&pipe->ring)->flags & TW_PIPE_CLOSED)
        open_pipe(r, pipe);
    return pipe->is_open;
}

void tw_receiver_tend(tw_receiver *r)
{
    if (r->end->listener_seen && r->end->listener >= 0)
        accept_senders(r);
    bool is_paused = false;
    for (size_t i = r->count; i-- > 0;) {
        tw_pipe *pipe = r->pipes[i];
        const bool is_deserted = !pipe->is_open && tw_pipe_is_deserted(pipe);
        if (pipe->is_open && pipe->deadline <= r->end->now)
            pipe->deadline = 0;
        is_paused |= pipe->is_open && pipe->deadline;
        if ((pipe->seen && !take_greeting(r, pipe)) ||
            (is_deserted && !pipe->is_open && !await_marker(r, pipe)))
            remove_pipe(r, pipe);
    }
    if (is_paused)
        tw_events_alarm(&r->end->events, SHORTAGE_MS * TW_MS);
}

void tw_receiver_will_sleep(const tw_receiver *r)
{
    for (size_t i = 0; i < r->count; i++) {
        if (r->pipes[i]->is_open)
            tw_ring_will_sleep(&r->pipes[i]->ring);
    }
}

void tw_receiver_refuse(const tw_receiver *r)
{
    for (size_t i = 0; i < r->count; i++) {
        if (r->pipes[i]->ring.states)
            tw_ring_own(&r->pipes[i]->ring)->flags |= TW_PIPE_REFUSES;
    }
}

static bool is_measured_by_sender(const tw_pipe *pipe)
{
    const unsigned flags = tw_ring_peer(&pipe->ring)->flags;
    return flags & TW_PIPE_MEASURED && !(flags & TW_PIPE_CLOSED);
}

size_t tw_receiver_unread(tw_receiver *r)
{
    size_t bytes = 0;
    (void)pthread_mutex_lock(&r->lock);
    for (size_t i = 0; i < r->count; i++) {
        const tw_pipe *pipe = r->pipes[i];
        if (pipe->ring.states && !is_measured_by_sender(pipe))
            bytes += tw_ring_unread(&pipe->ring);
    }
    (void)pthread_mutex_unlock(&r->lock);
    return bytes;
}

/* ZeroMQ */

/* A marker for a pipe that is not here was meant for an earlier receiver. */
static TW_COLD void take_marker(tw_receiver *r)
{
    tw_marker marker;
    memcpy(&marker, r->next.bytes.data, sizeof marker);
    tw_frame_release(&r->next);
    if (marker.secret && r->end->listener >= 0)
        accept_senders(r);
    for (size_t i = r->count; i-- > 0;) {
        tw_pipe *pipe = r->pipes[i];
        if (!take_greeting(r, pipe)) {
            remove_pipe(r, pipe);
        } else if (!pipe->ring.states || pipe->is_open || pipe->id != marker.id) {
            continue;
        } else if (marker.secret && r->end->endpoint) {
            pipe->is_proven = true;
            tw_ring_own(&pipe->ring)->limit = tw_zmq_queue_limit(r->end->zmq);
            tw_ring_own(&pipe->ring)->proof = marker.secret;
        } else if (!marker.secret && pipe->is_proven) {
            open_pipe(r, pipe);
        }
    }
}

/* Puts ZeroMQ's next frame in `next`. Where pipes may come, that takes an event, since to ask
 * ZeroMQ is a system call. */
static tw_status fetch(tw_receiver *r, tw_error *error)
{
    tw_link_end *end = r->end;
    if (r->next.owner)
        return TW_OK;
    if (!end->zmq || (end->endpoint && !end->zmq_seen && !r->is_mid_message))
        return TW_ERR_TIMEOUT;
    const tw_status status = end->zmq->transport->receive(end->zmq, &r->next, TW_NO_WAIT, error);
    end->zmq_seen = status != TW_ERR_TIMEOUT;
    if (status == TW_OK)
        r->heard = end->now;
    if (status == TW_OK && r->count == 0)
        (void)add_pipe(r, tw_end_dial(end, TW_SERVICE_PUSH));
    return status;
}

/* A sender closes its pipe before it goes back to ZeroMQ, so what is in a closed pipe comes first.
 */
static tw_pipe *pipe_before_zmq(const tw_receiver *r)
{
    for (size_t i = 0; i < r->count && !r->is_mid_message; i++) {
        tw_pipe *pipe = r->pipes[i];
        if (pipe->is_open && tw_pipe_is_deserted(pipe) && !tw_ring_is_empty(&pipe->ring))
            return pipe;
    }
    return NULL;
}

/* Receiving. TW_ERR_INTERRUPTED means that the sources have changed. */

static tw_status take_from_pipe(tw_receiver *r, tw_pipe *pipe, tw_frame *frame, tw_error *error)
{
    if (!pipe->is_open || pipe->deadline)
        return TW_ERR_TIMEOUT;
    const bool is_deserted = tw_pipe_is_deserted(pipe); /* first, or a last frame could be missed */
    const bool is_empty = tw_ring_is_empty(&pipe->ring);
    if (is_empty && !is_deserted)
        return TW_ERR_TIMEOUT;
    const tw_status status = is_empty ? TW_ERR_MALFORMED
                             : frame  ? tw_pipe_receive(pipe, &r->spare, frame)
                                      : TW_OK;
    if (status == TW_ERR_MALFORMED) {
        remove_pipe(r, pipe);
        return TW_ERR_INTERRUPTED;
    }
    if (status == TW_ERR_TIMEOUT) {
        pipe->deadline = r->end->now + SHORTAGE_MS * TW_MS;
        tw_events_alarm(&r->end->events, SHORTAGE_MS * TW_MS);
    }
    if (status == TW_ERR_MEMORY)
        (void)TW_NO_MEMORY(error);
    return status;
}

static tw_status take_from_zmq(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    const tw_status status = fetch(r, error);
    if (status != TW_OK)
        return status;
    tw_pipe *earlier = pipe_before_zmq(r);
    if (earlier)
        return take_from_pipe(r, earlier, frame, error);
    if (!r->is_mid_message && !r->next.more && tw_is_marker(r->next.bytes)) {
        take_marker(r);
        return TW_ERR_INTERRUPTED;
    }
    if (frame) {
        r->is_mid_message = r->next.more;
        tw_zmq_move_frame(frame, &r->next);
    }
    return TW_OK;
}

tw_status tw_receiver_receive(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    if (frame)
        frame->owner = NULL;
    for (size_t misses = 0; misses <= r->count;) {
        r->turn = r->is_mid_message ? r->count : r->turn > r->count ? 0 : r->turn;
        const tw_status status = r->turn < r->count
                                     ? take_from_pipe(r, r->pipes[r->turn], frame, error)
                                     : take_from_zmq(r, frame, error);
        r->turn += frame || status != TW_OK;
        if (status != TW_ERR_TIMEOUT && status != TW_ERR_INTERRUPTED)
            return status;
        misses = status == TW_ERR_TIMEOUT ? misses + 1 : 0;
    }
    if (r->end->zmq || r->count > 0)
        return TW_ERR_TIMEOUT;
    tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot receive a message: its sender has gone");
    return TW_ERR_SYSTEM;
}
