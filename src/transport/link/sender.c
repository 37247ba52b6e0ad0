#include "transport/link/sender.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "base/clock.h"
#include "shm/memory.h"
#include "transport/link/parts.h"
#include "transport/link/pipe_writer.h"
#include "transport/link/plain_sending.h"
#include "transport/zmq/socket.h"

enum {
    TURN_NS = 500000,        /* after which a holder is late */
    TURN_BYTES = 64 << 10,   /* after which it is given no more */
    MOST_LATE_TURNS = 12,    /* that each make the next four times as long */
    PLAIN_TURN_NS = 2000000, /* between frames for plain receivers while no other asks */
    RETRY_MS = 10,           /* after a lack of memory or descriptors */
    TRIM_MS = 500,
    BACKLOG = 8 << 20, /* bytes, after which the heap is worth giving back */
};

static void set_alarm(tw_sender *s, uint64_t *due, uint64_t milliseconds)
{
    if (!*due) {
        *due = tw_now() + milliseconds * TW_MS;
        tw_watcher_alarm(&s->end->watched, *due);
    }
}

/* The set of receivers */

static void regroup(tw_sender *s)
{
    const tw_link_end *end = s->end;
    tw_pipe *any = NULL;
    s->receivers = 0;
    s->limit = end->limit;
    for (size_t i = 0; i < end->pipes.size; i++) {
        tw_pipe *pipe = tw_end_ring_at(end, i);
        if (!pipe)
            continue;
        any = pipe;
        s->receivers++;
        if (pipe->limit && (!s->limit || pipe->limit < s->limit))
            s->limit = pipe->limit;
    }
    const bool was_shared = s->is_shared;
    s->is_shared = s->receivers > 0 && s->receivers + s->has_plain > 1;
    for (size_t i = 0; s->is_shared && i < end->pipes.size; i++) {
        const tw_pipe *pipe = tw_end_ring_at(end, i);
        if (pipe && !tw_pipe_is_shared(pipe))
            pipe->ring.state->flags |= TW_PIPE_SHARED;
    }
    if (!s->is_shared) {
        s->holder = any;
        s->turn = (tw_turn){.frames = UINT64_MAX, .bytes = SIZE_MAX};
        if (any)
            any->ring.state->flags &= ~(unsigned)TW_PIPE_SHARED;
    } else if (!was_shared) {
        s->turn = (tw_turn){0}; /* the holder keeps what it has until another asks */
    }
    tw_end_wake_owner(s->end);
}

static bool drop_pipe(tw_sender *s, tw_pipe *pipe)
{
    pipe->is_deserted = true;
    pipe->is_greeted |= pipe->ring.state && pipe->ring.state->taken_notes > 0;
    if (!s->end->is_direct && !tw_pipe_take_back(pipe, s->reports_losses ? &s->lost : &s->queue)) {
        set_alarm(s, &s->retry_due, RETRY_MS);
        return false;
    }
    if (s->holder == pipe)
        s->holder = NULL;
    tw_end_remove_pipe(s->end, pipe);
    regroup(s);
    return true;
}

static void look_for_plain(tw_sender *s)
{
    const bool had_plain = s->has_plain;
    s->has_plain = s->end->zmq && tw_zmq_has_room(s->end->zmq);
    if (s->has_plain != had_plain)
        regroup(s);
}

/* Giving frames away */

TW_INLINE bool write_to_holder(tw_sender *s, const tw_frame *frame, bool was_linked)
{
    uint64_t pooled;
    if (TW_UNLIKELY(s->retry_due) || !tw_pipe_write(s->holder, frame, &pooled)) {
        /* With a limit on its files it will never have the memory, and ZeroMQ must take over. */
        s->holder->is_deserted |= !s->retry_due && !tw_memory_is_allowed();
        set_alarm(s, &s->retry_due, RETRY_MS);
        return false;
    }
    if (TW_UNLIKELY(tw_pipe_needs_trim(s->holder)))
        set_alarm(s, &s->trim_due, TRIM_MS);
    tw_counters *counters = was_linked ? NULL : s->end->options.counters;
    s->end->totals.linked += !was_linked;
    if (counters)
        tw_count(&counters->linked, 1);
    if (counters && pooled)
        tw_count(&counters->pooled_bytes, pooled);
    return true;
}

/* As much of the queue as its turn allows. False if that was nothing. */
static bool give_to_holder(tw_sender *s)
{
    const size_t before = s->queue.count;
    while (s->queue.first && s->turn.frames > 0) {
        const tw_frame frame = tw_queue_peek(&s->queue);
        if (!write_to_holder(s, &frame, s->queue.first->was_linked))
            break;
        if (s->is_shared) {
            const bool is_last = frame.bytes.size >= s->turn.bytes || frame.slots.count > 0;
            s->turn.frames = is_last ? 0 : s->turn.frames - 1;
            s->turn.bytes -= is_last ? 0 : frame.bytes.size;
        }
        tw_queue_drop(&s->queue);
    }
    if (s->queue.count < before)
        tw_pipe_wake_reader(s->holder);
    return s->queue.count < before;
}

static bool give_to_plain(tw_sender *s)
{
    const tw_frame frame = tw_queue_peek(&s->queue);
    const bool is_sent = tw_send_to_plain(s->end->zmq, &frame, &(tw_error){0}) == TW_OK;
    if (is_sent) {
        s->end->totals.linked -= s->queue.first->was_linked;
        tw_queue_drop(&s->queue);
    }
    look_for_plain(s);
    if (!is_sent && s->has_plain)
        set_alarm(s, &s->retry_due, RETRY_MS);
    return is_sent;
}

/* Turns */

/* The one that has waited longest. Those that do not ask are left until they call. */
static tw_pipe *find_asker(tw_sender *s)
{
    for (;;) {
        tw_pipe *pipe = TAILQ_FIRST(&s->end->awake);
        if (!pipe || (pipe != s->holder && tw_pipe_await_request(pipe)))
            return pipe;
        tw_end_leave_pipe(s->end, pipe);
    }
}

static bool start_turn(tw_sender *s, tw_pipe *pipe)
{
    const uint64_t appetite = pipe->ring.state->appetite;
    tw_end_leave_pipe(s->end, pipe);
    s->holder = pipe;
    s->turn = (tw_turn){appetite ? appetite : 1, TURN_BYTES, pipe->ring.head.frame,
                        tw_now() + ((uint64_t)TURN_NS << 2 * s->late_turns)};
    s->turns_since_plain++;
    return give_to_holder(s);
}

/* Receivers that are all slow to claim could pass one frame back and forth for ever. So turns get
 * longer once one of them has missed the same frame twice. */
static void end_turn(tw_sender *s, bool has_claimed)
{
    tw_pipe *holder = s->holder;
    if (has_claimed) {
        s->finished_turns++;
        s->late_turns = 0;
    } else {
        s->late_turns += holder->missed_turn > s->finished_turns && s->late_turns < MOST_LATE_TURNS;
        holder->missed_turn = s->finished_turns + 1;
    }
    s->holder = NULL;
    tw_end_wake_pipe(s->end, holder);
}

/* False while the turn goes on. There is then an event when it may be over. */
static bool try_to_end_turn(tw_sender *s)
{
    tw_pipe *holder = s->holder;
    if (tw_pipe_unclaimed(holder) > 0)
        (void)give_to_holder(s);
    if (s->queue.first ? !tw_pipe_await_claims(holder, 0) : tw_pipe_unclaimed(holder) == 0) {
        end_turn(s, true);
        return true;
    }
    if (tw_now() < s->turn.deadline) {
        tw_watcher_alarm(&s->end->watched, s->turn.deadline);
        return false;
    }
    if (!s->has_plain && !find_asker(s))
        return false;
    const bool has_claimed = holder->ring.claimed > s->turn.first;
    if (!tw_pipe_take_back(holder, &s->queue)) {
        set_alarm(s, &s->retry_due, RETRY_MS);
        return false;
    }
    end_turn(s, has_claimed);
    return true;
}

/* Plain receivers cannot ask. Together they get a frame in each round, and more at a slow pace. */
static bool is_turn_of_plain(tw_sender *s, const tw_pipe *asker)
{
    const uint64_t now = s->has_plain ? tw_now() : 0;
    if (!s->has_plain || (s->turns_since_plain < s->receivers && (asker || now < s->plain_due))) {
        if (s->has_plain && !asker)
            tw_watcher_alarm(&s->end->watched, s->plain_due);
        return false;
    }
    s->turns_since_plain = 0;
    s->plain_due = now + PLAIN_TURN_NS;
    return true;
}

/* One step. False if there is nothing more to do for now. */
static bool deal_once(tw_sender *s)
{
    if (s->holder && tw_pipe_is_deserted(s->holder))
        return drop_pipe(s, s->holder);
    if (!s->is_shared)
        return s->queue.first && (s->holder ? give_to_holder(s) : s->has_plain && give_to_plain(s));
    if (s->holder)
        return try_to_end_turn(s);
    if (!s->queue.first)
        return false;
    tw_pipe *asker = find_asker(s);
    return is_turn_of_plain(s, asker) ? give_to_plain(s) || !s->has_plain
                                      : asker && start_turn(s, asker);
}

static void deal(tw_sender *s)
{
    do {
        s->has_had_backlog |= s->queue.bytes + s->queue.count * sizeof *s->queue.first > BACKLOG;
    } while (deal_once(s));
    if (s->has_had_backlog && !s->queue.first)
        set_alarm(s, &s->trim_due, TRIM_MS);
}

/* Events */

static bool greet(tw_sender *s, tw_pipe *pipe)
{
    if (!tw_pipe_greet(pipe)) {
        pipe->is_greeted |= errno == EMFILE; /* which is no refusal */
        tw_end_remove_pipe(s->end, pipe);
        return false;
    }
    tw_end_wake_pipe(s->end, pipe);
    regroup(s);
    look_for_plain(s);
    return true;
}

/* With both sets exclusive, and the owner's first, a call wakes the watcher only if the owner is
 * not waiting for it. */
bool tw_sender_add(tw_sender *s, int connection, tw_dial *dial, bool is_limited)
{
    tw_link_end *end = s->end;
    tw_pipe *pipe = tw_end_add_pipe(end, connection, dial);
    if (!pipe)
        return false;
    pipe->holds_slots = !end->is_direct;
    pipe->limit = is_limited; /* no receiver has a lower one */
    if (!tw_events_watch(&end->events, connection, EPOLLEXCLUSIVE, pipe->tag) ||
        !tw_watcher_watch(&end->watched, connection, EPOLLEXCLUSIVE | EPOLLET, pipe->tag)) {
        tw_end_remove_pipe(end, pipe);
        return false;
    }
    if (!dial && !end->is_direct) { /* it has dialled, and its call follows at once */
        tw_sender_tend_pipe(s, pipe);
        return true;
    }
    if (!greet(s, pipe) || (end->is_direct && !tw_events_watch(&end->events, pipe->bell, 0, 0)))
        return false;
    deal(s);
    return true;
}

void tw_sender_tend_pipe(tw_sender *s, tw_pipe *pipe)
{
    const uint64_t limit = pipe->limit;
    tw_pipe_listen(pipe);
    if (tw_pipe_is_deserted(pipe)) {
        (void)drop_pipe(s, pipe);
    } else if (pipe->ring.state) {
        tw_end_wake_pipe(s->end, pipe);
        if (pipe->limit != limit && !s->end->is_direct)
            regroup(s);
    } else if (pipe->is_greeted) {
        (void)greet(s, pipe);
    }
    deal(s);
}

void tw_sender_tend_zmq(tw_sender *s)
{
    if (s->end->zmq)
        tw_zmq_count_peers(s->end->zmq);
    look_for_plain(s);
    deal(s);
}

static void trim(tw_sender *s)
{
    if (s->has_had_backlog && !s->queue.first) {
        s->has_had_backlog = false;
        (void)malloc_trim(0); /* free() alone keeps what lies below other blocks */
    }
    for (size_t i = 0; i < s->end->pipes.size; i++) {
        tw_pipe *pipe = tw_places_get(&s->end->pipes, i);
        if (pipe && tw_pipe_needs_trim(pipe)) {
            const size_t size = pipe->ring.head.segment->size;
            tw_pipe_trim(pipe);
            /* A backlog that lay only in the ring leaves free memory in the heap as well. */
            s->has_had_backlog |= size > BACKLOG && pipe->ring.head.segment->size < size;
            set_alarm(s, &s->trim_due, TRIM_MS);
        }
    }
}

static bool has_come(tw_sender *s, uint64_t *due, uint64_t now)
{
    if (*due > now)
        tw_watcher_alarm(&s->end->watched, *due);
    if (!*due || *due > now)
        return false;
    *due = 0;
    return true;
}

void tw_sender_tend_alarm(tw_sender *s)
{
    const uint64_t now = tw_now();
    if (has_come(s, &s->trim_due, now))
        trim(s);
    (void)has_come(s, &s->retry_due, now);
    look_for_plain(s);
    deal(s);
}

/* Sending */

static bool is_within_limit(tw_sender *s)
{
    const size_t queued = s->queue.count;
    if (queued >= s->limit) { /* any claim makes room, or lets the queue move up */
        if (s->holder && tw_pipe_unclaimed(s->holder) > 0)
            (void)tw_pipe_await_claims(s->holder, 0);
        return false;
    }
    return !s->holder || !tw_pipe_await_claims(s->holder, s->limit - queued - 1);
}

/* Whether ZeroMQ is the only way, and so has the say. */
static bool is_plain_only(const tw_sender *s)
{
    return s->receivers == 0 && s->end->zmq && !s->queue.first;
}

bool tw_sender_has_room(tw_sender *s)
{
    if (s->holder && TW_UNLIKELY(tw_pipe_is_deserted(s->holder)))
        deal(s);
    if (TW_UNLIKELY(s->lost.first)) /* what follows a loss must follow its report */
        return false;
    if (s->receivers == 0 && s->end->zmq)
        tw_sender_tend_zmq(s);
    if (is_plain_only(s))
        return s->has_plain;
    if (s->receivers == 0 && !s->has_plain && !s->queues_alone)
        return s->end->is_direct; /* whose send fails */
    return !s->limit || is_within_limit(s);
}

static tw_status take_message(tw_sender *s, const tw_frame *frame, tw_error *error)
{
    if (is_plain_only(s) && !s->lost.first)
        return tw_send_to_plain(s->end->zmq, frame, error);
    if (!tw_sender_has_room(s))
        return TW_ERR_TIMEOUT;
    if (s->holder && !s->is_shared && !s->queue.first && write_to_holder(s, frame, false)) {
        tw_pipe_wake_reader(s->holder);
        if (TW_UNLIKELY(tw_pipe_is_deserted(s->holder))) /* it may have missed this frame */
            deal(s);
        return TW_OK;
    }
    if (s->end->is_direct && s->receivers == 0)
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot send a message: its receiver has gone");
    else if (tw_queue_push(&s->queue, frame) || TW_NO_MEMORY(error))
        deal(s);
    return error->status;
}

/* As with ZeroMQ, only the first part can time out. */
static TW_COLD tw_status take_part(tw_sender *s, const tw_frame *part, tw_error *error)
{
    if (!s->parts.data && !tw_sender_has_room(s))
        return TW_ERR_TIMEOUT;
    const tw_span whole = tw_self_contained(part->bytes, part->slots);
    const bool is_added = whole.data && tw_parts_add(&s->parts, whole);
    free((void *)whole.data);
    if (is_added && part->more)
        return TW_OK;
    const tw_frame packed = {.bytes = s->parts, .more = true};
    const bool is_taken =
        is_added && ((is_plain_only(s) && take_message(s, &packed, error) == TW_OK) ||
                     tw_queue_push(&s->queue, &packed));
    free((void *)s->parts.data);
    s->parts = (tw_span){0};
    if (!is_taken)
        (void)TW_NO_MEMORY(error);
    deal(s);
    return error->status;
}

tw_status tw_sender_send(tw_sender *s, const tw_frame *frame, tw_error *error)
{
    const tw_status status = TW_UNLIKELY(frame->more || s->parts.data)
                                 ? take_part(s, frame, error)
                                 : take_message(s, frame, error);
    if (status == TW_OK)
        tw_count_frame(&s->end->totals, frame);
    return status;
}

/* Leaving */

uint64_t tw_sender_unreceived(tw_sender *s)
{
    return s->queue.count + (s->holder ? tw_pipe_unclaimed(s->holder) : 0);
}

void tw_sender_refresh(tw_sender *s)
{
    if (s->holder)
        tw_sender_tend_pipe(s, s->holder);
    if (s->end->zmq)
        tw_sender_tend_zmq(s);
}

uint64_t tw_sender_unsettled(tw_sender *s)
{
    const bool is_awaited = s->is_shared && s->holder && tw_pipe_await_claims(s->holder, 0);
    return is_awaited ? tw_sender_unreceived(s) : s->queue.count;
}

void tw_sender_close_pipes(tw_sender *s)
{
    s->reports_losses = false;
    for (size_t i = 0; i < s->end->pipes.size; i++) {
        tw_pipe *pipe = tw_places_get(&s->end->pipes, i);
        if (pipe)
            (void)drop_pipe(s, pipe);
    }
}
