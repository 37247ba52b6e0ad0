#include "transport/link/pipe_writer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/descriptors.h"
#include "shm/handover.h"
#include "shm/headroom.h"

enum {
    /* Linux lets all of a user's processes together have only so many descriptors on their way. */
    MOST_UNTAKEN_NOTES = TW_MAX_SLOTS + 8,
    MOST_CALLS = 1024, /* at one time; more than a connection holds */
};

/* Notes */

static bool send_note(tw_pipe *pipe, tw_note_kind kind, tw_slot_ref ref, int fd)
{
    const tw_note note = {kind, pipe->ring.head.frame, ref};
    if (fd < 0 || !tw_hand_over(pipe->connection, &note, sizeof note, fd))
        return false;
    pipe->ring.state->sent_notes = ++pipe->notes;
    return true;
}

static bool try_to_add_segment(tw_pipe *pipe, size_t size)
{
    tw_segment *segment;
    int fd = tw_segment_create(&segment, size);
    const bool is_sent = send_note(pipe, TW_NOTE_SEGMENT, (tw_slot_ref){.size = size}, fd);
    tw_close(&fd);
    if (!is_sent) {
        if (segment)
            tw_segment_close(segment);
        return false;
    }
    tw_ring_extend(&pipe->ring, segment, pipe->ring.head.frame);
    return true;
}

static bool add_segment(tw_pipe *pipe, size_t size)
{
    if (try_to_add_segment(pipe, size))
        return true;
    if (errno != EMFILE)
        return false;
    const size_t limit = tw_begin_shortage(false);
    const bool is_added = try_to_add_segment(pipe, size);
    tw_end_shortage(limit);
    return is_added;
}

bool tw_pipe_greet(tw_pipe *pipe)
{
    int state = tw_ring_create(&pipe->ring);
    const bool is_sent = send_note(pipe, TW_NOTE_STATE, (tw_slot_ref){0}, state);
    tw_close(&state);
    if (!is_sent)
        return false;
    pipe->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return send_note(pipe, TW_NOTE_BELL, (tw_slot_ref){0}, pipe->bell) &&
           try_to_add_segment(pipe, TW_SMALLEST_SEGMENT);
}

void tw_pipe_listen(tw_pipe *pipe)
{
    for (size_t i = 0; i < MOST_CALLS && !pipe->is_deserted; i++) {
        uint64_t limit;
        const ssize_t size = recv(pipe->connection, &limit, sizeof limit, MSG_DONTWAIT);
        if (size == sizeof limit) {
            pipe->limit = limit;
            pipe->is_greeted = true;
        } else if (size < 0 && errno == EAGAIN) {
            return;
        } else { /* a reset comes once, before the calls that were left */
            pipe->is_deserted = size >= 0 || errno != ECONNRESET;
        }
    }
}

/* Writing */

/* A frame must have its memory in the end, but a backlog takes only what the cgroup can spare. */
static TW_COLD bool grow(tw_pipe *pipe, size_t size)
{
    const size_t next = tw_ring_next_size(&pipe->ring, size), unread = tw_ring_reap(&pipe->ring);
    return (next <= TW_LARGE_SEGMENT || unread == 0 || tw_has_room(unread, next)) &&
           add_segment(pipe, next);
}

static bool make_room(tw_pipe *pipe, size_t size)
{
    return tw_ring_fits(&pipe->ring, size) || grow(pipe, size);
}

static bool write_bytes(tw_pipe *pipe, tw_span bytes, bool has_parts)
{
    if (!make_room(pipe, bytes.size))
        return false;
    tw_ring_write(&pipe->ring, bytes, has_parts);
    return true;
}

static bool hand_slot(tw_pipe *pipe, const tw_slot_file *slot)
{
    tw_slot_file held;
    return (!pipe->holds_slots ||
            (tw_slot_hold(&held, slot) && tw_pipe_add_slot(pipe, pipe->ring.head.frame, &held))) &&
           send_note(pipe, TW_NOTE_SLOT, slot->ref, slot->fd);
}

/* Hands over each slot that the frame names, once. Those of a try that has failed count against the
 * most that the frame may have, so there is no second try. */
static bool hand_slots(tw_pipe *pipe, const tw_frame *frame, uint64_t *bytes)
{
    const uint64_t untaken = pipe->notes - pipe->ring.state->taken_notes;
    if (pipe->handed_for > pipe->ring.head.frame ||
        untaken > MOST_UNTAKEN_NOTES - frame->slots.count)
        return false;
    pipe->handed_for = pipe->ring.head.frame + 1;

    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader r = tw_reader_of(frame->bytes, &ignored);
    bool is_handed[TW_MAX_SLOTS] = {0};
    for (tw_slot_part part; tw_next_slot_part(&r, &part);) {
        const tw_slot_file *slot = tw_slots_find(frame->slots, part);
        if (!slot || is_handed[slot - frame->slots.items])
            continue;
        if (!hand_slot(pipe, slot))
            return false;
        is_handed[slot - frame->slots.items] = true;
        *bytes += slot->ref.size;
    }
    return true;
}

static TW_COLD bool write_with_slots(tw_pipe *pipe, const tw_frame *frame, uint64_t *pooled)
{
    if (!make_room(pipe, frame->bytes.size))
        return false;
    if (hand_slots(pipe, frame, pooled))
        return write_bytes(pipe, frame->bytes, false);
    *pooled = 0;
    const tw_span whole = tw_self_contained(frame->bytes, frame->slots);
    const bool is_written = whole.data && write_bytes(pipe, whole, false);
    free((void *)whole.data);
    return is_written;
}

bool tw_pipe_write(tw_pipe *pipe, const tw_frame *frame, uint64_t *pooled)
{
    *pooled = 0;
    return frame->slots.count > 0 ? write_with_slots(pipe, frame, pooled)
                                  : write_bytes(pipe, frame->bytes, frame->more);
}

void tw_pipe_wake_reader(const tw_pipe *pipe)
{
    if (tw_ring_must_wake(&pipe->ring.state->reader_sleeps))
        (void)eventfd_write(pipe->bell, 1);
}

/* What the receiver has taken */

uint64_t tw_pipe_unclaimed(tw_pipe *pipe)
{
    const uint64_t claimed = tw_ring_claimed(&pipe->ring);
    if (!STAILQ_EMPTY(&pipe->slots))
        tw_pipe_drop_slots(pipe, claimed);
    return pipe->ring.head.frame - claimed;
}

static void await_call(const tw_pipe *pipe, uint64_t claims)
{
    tw_ring_state *state = pipe->ring.state;
    if (state->wake_at != claims)
        state->wake_at = claims;
    tw_ring_will_sleep(&state->writer_sleeps);
}

bool tw_pipe_await_claims(tw_pipe *pipe, uint64_t most)
{
    if (pipe->ring.head.frame - pipe->ring.claimed <= most || tw_pipe_unclaimed(pipe) <= most)
        return false;
    await_call(pipe, pipe->ring.head.frame - most);
    return tw_pipe_unclaimed(pipe) > most;
}

bool tw_pipe_await_request(const tw_pipe *pipe)
{
    if (pipe->ring.state->reader_sleeps)
        return true;
    await_call(pipe, UINT64_MAX);
    return pipe->ring.state->reader_sleeps;
}

/* Taking back */

/* Copies the frames from number `first` on, each with room for its slots. */
static bool copy_frames(const tw_pipe *pipe, uint64_t first, tw_frame_queue *copies)
{
    const tw_pipe_slot *slot = STAILQ_FIRST(&pipe->slots);
    tw_ring_entry entry;
    for (tw_ring_cursor c = pipe->ring.tail;
         c.frame < pipe->ring.head.frame && tw_ring_peek(&c, &entry); tw_ring_pass(&c, entry)) {
        if (c.frame < first)
            continue;
        size_t slots = 0;
        for (; slot && slot->frame <= c.frame; slot = STAILQ_NEXT(slot, in_pipe))
            slots++;
        tw_queued_frame *copy = tw_queue_add(copies, entry.size, slots);
        if (!copy)
            return false;
        tw_ring_copy(&c, entry, (void *)copy->bytes.data);
        copy->has_parts = entry.mark;
        copy->was_linked = true;
    }
    return true;
}

static bool has_large_segments(const tw_pipe *pipe)
{
    const tw_ring *ring = &pipe->ring;
    return ring->segment_count > 1 || ring->head.segment->size > TW_LARGE_SEGMENT;
}

/* It copies before it revokes, so that no frame is lost for want of memory. */
bool tw_pipe_take_back(tw_pipe *pipe, tw_frame_queue *queue)
{
    if (!pipe->ring.state || tw_pipe_unclaimed(pipe) == 0)
        return true;
    uint64_t frame = pipe->ring.claimed;
    tw_frame_queue copies = {0};
    if (!copy_frames(pipe, frame, &copies)) {
        tw_queue_reset(&copies);
        return false;
    }
    for (const uint64_t first = tw_ring_revoke(&pipe->ring); frame < first && copies.first; frame++)
        tw_queue_drop(&copies);

    /* A note wakes the watcher of a busy receiver, which then frees what was revoked. */
    if (!pipe->is_deserted && tw_pipe_needs_trim(pipe))
        (void)add_segment(pipe, TW_SMALLEST_SEGMENT);
    tw_pipe_drop_slots(pipe, frame);
    for (tw_queued_frame *copy = copies.first; copy; copy = copy->next)
        tw_pipe_move_slots(pipe, frame++, &copy->slots);
    tw_queue_put_back(queue, &copies);
    return true;
}

/* Giving memory back */

bool tw_pipe_needs_trim(const tw_pipe *pipe)
{
    return pipe->ring.head.segment && (!STAILQ_EMPTY(&pipe->slots) || has_large_segments(pipe));
}

/* A large segment stays for as long as half of it is written between two calls. */
void tw_pipe_trim(tw_pipe *pipe)
{
    tw_ring *ring = &pipe->ring;
    const size_t size = ring->head.segment->size;
    if (size > TW_LARGE_SEGMENT && ring->head.bytes - pipe->trimmed_at < size / 2)
        (void)add_segment(pipe, TW_SMALLEST_SEGMENT);
    pipe->trimmed_at = ring->head.bytes;
    (void)tw_pipe_unclaimed(pipe);
    (void)tw_ring_reap(ring);
}
