#include "transport/link/receiver.h"

#include <stdlib.h>

#include "base/clock.h"
#include "transport/link/parts.h"
#include "transport/link/pipe_reader.h"
#include "transport/zmq/socket.h"

enum {
    MOST_IDLE_AWAKE = 4, /* pipes */
    REST_MS = 1,         /* so that a stream of tensors does not wake the watcher for each */
    RETRY_MS = 20,       /* after a lack of descriptors or mappings */
};

/* The set of pipes */

void tw_receiver_init(tw_receiver *r, tw_link_end *end)
{
    *r = (tw_receiver){.end = end, .zmq_is_awake = true};
    TAILQ_INIT(&r->resting);
}

static void rest(tw_receiver *r, tw_pipe *pipe, uint64_t milliseconds)
{
    if (!pipe->is_resting)
        TAILQ_INSERT_TAIL(&r->resting, pipe, in_resting);
    pipe->is_resting = true;
    tw_watcher_alarm(&r->end->watched, tw_now() + milliseconds * TW_MS);
}

static void stop_resting(tw_receiver *r, tw_pipe *pipe)
{
    if (pipe->is_resting)
        TAILQ_REMOVE(&r->resting, pipe, in_resting);
    pipe->is_resting = false;
}

static void remove_pipe(tw_receiver *r, tw_pipe *pipe)
{
    stop_resting(r, pipe);
    tw_pipe_hang_up(pipe);
    tw_end_remove_pipe(r->end, pipe);
}

bool tw_receiver_add(tw_receiver *r, int connection, tw_dial *dial)
{
    tw_link_end *end = r->end;
    tw_pipe *pipe = tw_end_add_pipe(end, connection, dial);
    if (!pipe)
        return false;
    pipe->options = &end->options;
    pipe->events = &end->events;
    pipe->limit = end->limit;
    pipe->calls_by_bell = end->is_direct;
    if (!tw_watcher_watch(&end->watched, connection, EPOLLONESHOT, pipe->tag)) {
        remove_pipe(r, pipe);
        return false;
    }
    if (dial || pipe->limit) /* any other sender knows all that a call would tell it */
        tw_pipe_call(pipe);
    return true;
}

void tw_receiver_tend_pipe(tw_receiver *r, tw_pipe *pipe)
{
    tw_link_end *end = r->end;
    const bool was_greeted = pipe->is_greeted;
    const uint64_t notes = pipe->notes;
    const tw_intake intake = pipe->connection < 0 ? TW_INTAKE_OVER : tw_pipe_take_notes(pipe);
    const tw_status status = pipe->is_greeted ? tw_pipe_look(pipe) : TW_ERR_TIMEOUT;
    if (status == TW_ERR_MALFORMED || (intake == TW_INTAKE_OVER && status == TW_ERR_TIMEOUT)) {
        remove_pipe(r, pipe);
        return;
    }
    if (status != TW_ERR_TIMEOUT || pipe->is_greeted != was_greeted)
        tw_end_wake_pipe(end, pipe);
    if (intake == TW_INTAKE_OVER)
        tw_end_disconnect(end, pipe);
    else if (intake == TW_INTAKE_LATER || (was_greeted && pipe->notes > notes))
        rest(r, pipe, intake == TW_INTAKE_LATER ? RETRY_MS : REST_MS);
    else
        tw_watcher_renew(&end->watched, pipe->connection, pipe->tag);
}

void tw_receiver_tend_alarm(tw_receiver *r)
{
    /* A pipe that rests again goes to the end. */
    size_t count = 0;
    tw_pipe *pipe;
    TAILQ_FOREACH (pipe, &r->resting, in_resting)
        count++;
    for (; count > 0 && !TAILQ_EMPTY(&r->resting); count--) {
        pipe = TAILQ_FIRST(&r->resting);
        stop_resting(r, pipe);
        tw_receiver_tend_pipe(r, pipe);
    }
}

static void hang_up(tw_receiver *r, tw_pipe *pipe)
{
    tw_pipe_hang_up(pipe);
    tw_receiver_tend_pipe(r, pipe);
}

bool tw_receiver_evict(tw_receiver *r)
{
    const tw_places *pipes = &r->end->pipes;
    for (size_t i = 0; i < pipes->size; i++) {
        tw_pipe *pipe = tw_places_get(pipes, r->next_to_evict++ % pipes->size);
        if (pipe && pipe->is_greeted && pipe->connection >= 0 && tw_ring_is_empty(&pipe->ring)) {
            hang_up(r, pipe);
            return true;
        }
    }
    return false;
}

void tw_receiver_hang_up(tw_receiver *r)
{
    for (size_t i = 0; i < r->end->pipes.size; i++) {
        tw_pipe *pipe = tw_places_get(&r->end->pipes, i);
        if (pipe)
            hang_up(r, pipe);
    }
}

void tw_receiver_will_sleep(const tw_receiver *r)
{
    tw_pipe *pipe;
    TAILQ_FOREACH (pipe, &r->end->awake, in_awake)
        tw_pipe_ask(pipe);
}

/* What waits */

uint64_t tw_receiver_waiting(const tw_receiver *r)
{
    uint64_t frames = r->next.owner != NULL;
    for (size_t i = 0; i < r->end->pipes.size; i++) {
        const tw_pipe *pipe = tw_end_ring_at(r->end, i);
        if (pipe) { /* the claims are read first, since they follow the writes */
            const uint64_t claimed = pipe->ring.state->claimed;
            frames += pipe->ring.state->written - claimed;
        }
    }
    return frames;
}

size_t tw_receiver_unread(const tw_receiver *r)
{
    size_t bytes = 0;
    for (size_t i = 0; i < r->end->pipes.size; i++) {
        const tw_pipe *pipe = tw_end_ring_at(r->end, i);
        if (pipe && (pipe->connection < 0 || !(pipe->ring.state->flags & TW_PIPE_MEASURED)))
            bytes += pipe->ring.state->written_bytes - pipe->ring.tail.bytes;
    }
    return bytes;
}

/* Receiving */

static TW_COLD tw_status take_part(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    if (!frame)
        return TW_OK;
    tw_span rest = r->parts;
    const tw_span part = tw_self_contained(tw_parts_take(&rest), (tw_slots){0});
    if (!part.data && !TW_NO_MEMORY(error))
        return TW_ERR_MEMORY;
    *frame = (tw_frame){.bytes = part, .more = rest.size > 0};
    r->parts = rest;
    if (rest.size == 0) {
        free((void *)r->packed.data);
        r->packed = (tw_span){0};
    }
    return TW_OK;
}

static TW_COLD tw_status unpack(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    r->packed = r->parts = frame->bytes;
    frame->bytes = (tw_span){0};
    tw_pipe_release(frame);
    return take_part(r, frame, error);
}

/* A pipe that was empty is asked if its sender needs that, or if it is to become dormant. */
TW_INLINE tw_status read_pipe(tw_receiver *r, tw_pipe *pipe, tw_frame *frame, bool *may_doze)
{
    const tw_status status = tw_pipe_read(pipe, frame);
    *may_doze = r->end->awake_count > MOST_IDLE_AWAKE;
    if (status != TW_ERR_TIMEOUT || !(*may_doze || tw_pipe_is_shared(pipe)))
        return status;
    tw_pipe_ask(pipe);
    return tw_pipe_read(pipe, frame);
}

TW_INLINE tw_status take_from_pipes(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    tw_link_end *end = r->end;
    for (size_t left = end->awake_count; left > 0; left--) {
        tw_pipe *pipe = TAILQ_FIRST(&end->awake);
        bool may_doze;
        const tw_status status = read_pipe(r, pipe, frame, &may_doze);
        if (status == TW_ERR_MEMORY && !TW_NO_MEMORY(error))
            return status;
        if (status == TW_OK && !frame)
            return status;
        if (status == TW_ERR_MALFORMED || (pipe->connection < 0 && tw_ring_is_empty(&pipe->ring))) {
            remove_pipe(r, pipe);
            tw_watcher_alarm(&end->watched, 0); /* it may have to dial again */
        } else if (status == TW_ERR_LIMIT) {
            tw_end_leave_pipe(end, pipe);
            rest(r, pipe, RETRY_MS);
        } else if (end->awake_count > 1) {
            tw_end_leave_pipe(end, pipe);
            if (status == TW_OK || !may_doze)
                tw_end_wake_pipe(end, pipe);
        }
        if (status == TW_OK) {
            end->totals.linked++;
            return TW_UNLIKELY(frame->more) ? unpack(r, frame, error) : TW_OK;
        }
    }
    return TW_ERR_TIMEOUT;
}

/* Beside pipes it takes an event to look at ZeroMQ, since that is a system call. */
static tw_status take_from_zmq(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    tw_socket *zmq = r->end->zmq;
    r->frames_since_zmq = 0;
    if (!r->next.owner) {
        if (!r->zmq_is_awake && r->end->pipes.count > 0 && !r->end->is_withdrawn)
            return TW_ERR_TIMEOUT;
        const tw_status status = tw_zmq_try_to_receive(zmq, &r->next, error);
        r->zmq_is_awake = status != TW_ERR_TIMEOUT;
        if (status != TW_OK)
            return status;
    }
    if (frame) {
        r->is_mid_message = r->next.more;
        tw_zmq_move_frame(frame, &r->next);
    }
    return TW_OK;
}

TW_INLINE tw_status take_from_any(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    const tw_link_end *end = r->end;
    if (TW_UNLIKELY(r->packed.data))
        return take_part(r, frame, error);
    if (TW_LIKELY(!end->zmq))
        return take_from_pipes(r, frame, error);
    if (r->is_mid_message || r->frames_since_zmq >= end->awake_count) {
        const tw_status status = take_from_zmq(r, frame, error);
        return status != TW_ERR_TIMEOUT || r->is_mid_message ? status
                                                             : take_from_pipes(r, frame, error);
    }
    r->frames_since_zmq++;
    const tw_status status = take_from_pipes(r, frame, error);
    return status != TW_ERR_TIMEOUT ? status : take_from_zmq(r, frame, error);
}

tw_status tw_receiver_receive(tw_receiver *r, tw_frame *frame, tw_error *error)
{
    const tw_status status = take_from_any(r, frame, error);
    if (status == TW_OK && frame)
        tw_count_frame(&r->end->totals, frame);
    if (status != TW_ERR_TIMEOUT || !r->end->is_direct || r->end->pipes.count > 0)
        return status;
    tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot receive a message: its sender has gone");
    return TW_ERR_SYSTEM;
}
