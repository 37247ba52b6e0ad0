#include "transport/link/pipe_reader.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/huge_pages.h"
#include "shm/handover.h"

enum {
    /* What may be mapped ahead of its frame. A process can have about 65,000 mappings. */
    MOST_WAITING_SLOTS = 8192, /* in the process */
    MOST_SEGMENTS = 1024,      /* of one pipe */

    /* For a sender to turn from one receiver to another takes about this long. A receiver that is
     * done with a message sooner asks for more than one at a time. */
    QUICK_NS = 20000,
    LARGEST_APPETITE = 256,

    MOST_LOST_CLAIMS = 64, /* in a row, after which the sender is taken to be playing with them */
};

void tw_pipe_call(const tw_pipe *pipe)
{
    if (pipe->bell >= 0)
        (void)eventfd_write(pipe->bell, 1);
    else
        (void)send(pipe->connection, &pipe->limit, sizeof pipe->limit, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void tw_pipe_hang_up(tw_pipe *pipe)
{
    if (pipe->ring.state)
        pipe->ring.state->flags |= TW_PIPE_CLOSED;
    (void)shutdown(pipe->connection, SHUT_RDWR);
}

/* Notes. A function that fails to use one sets errno, to EPROTO if the sender is at fault. */

static bool is_expected(const tw_pipe *pipe, const tw_note *note)
{
    const bool is_in_greeting = pipe->notes <= TW_NOTE_SEGMENT;
    if (is_in_greeting)
        return note->kind == pipe->notes && note->frame == 0;
    return note->frame >= pipe->noted_frame && note->frame >= pipe->ring.tail.frame &&
           (note->kind == TW_NOTE_SEGMENT ||
            (note->kind == TW_NOTE_SLOT &&
             (note->frame > pipe->noted_frame || pipe->noted_slots < TW_MAX_SLOTS)));
}

static bool add_segment(tw_pipe *pipe, const tw_note *note, int fd)
{
    tw_segment *segment = tw_segment_open(fd, note->ref.size);
    if (!segment)
        return false;
    tw_ring_extend(&pipe->ring, segment, note->frame);
    tw_ring_leave_segments(&pipe->ring);
    pipe->is_greeted = true;
    return true;
}

/* It takes the descriptor, and closes it unless it `may_keep` it. */
static bool add_slot(tw_pipe *pipe, const tw_note *note, int *fd, bool may_keep)
{
    tw_slot_file file;
    const bool is_open = tw_slot_open(&file, note->ref, *fd);
    *fd = -1;
    if (!(may_keep && pipe->options->passes_slots_on && tw_can_afford(file.fd)))
        tw_close(&file.fd);
    return is_open && tw_pipe_add_slot(pipe, note->frame, &file);
}

/* It is watched for as long as the sender has a descriptor of it, so this end needs none. */
static bool add_bell(tw_pipe *pipe, int *fd, bool may_keep)
{
    if (!tw_events_watch(pipe->events, *fd, 0, pipe->tag))
        return false;
    if (pipe->calls_by_bell && may_keep) {
        pipe->bell = *fd;
        *fd = -1;
    }
    return true;
}

static bool use_note(tw_pipe *pipe, const tw_note *note, int *fd, bool may_keep)
{
    errno = EPROTO;
    if (!is_expected(pipe, note))
        return false;
    if (note->kind == TW_NOTE_STATE)
        return tw_ring_open(&pipe->ring, *fd);
    if (note->kind == TW_NOTE_BELL)
        return add_bell(pipe, fd, may_keep);
    return note->kind == TW_NOTE_SLOT ? add_slot(pipe, note, fd, may_keep)
                                      : add_segment(pipe, note, *fd);
}

static tw_handed try_to_take_note(tw_pipe *pipe, bool may_keep)
{
    tw_note note;
    int fd;
    const tw_handed result = tw_take_over(pipe->connection, &note, sizeof note, &fd);
    if (result != TW_HANDED)
        return result;
    const bool is_used = use_note(pipe, &note, &fd, may_keep);
    tw_close(&fd);
    if (!is_used)
        return errno == ENOMEM ? TW_HANDED_LATER : TW_HANDED_WRONG;
    tw_finish_taking(pipe->connection);
    pipe->noted_slots =
        (note.frame == pipe->noted_frame ? pipe->noted_slots : 0) + (note.kind == TW_NOTE_SLOT);
    pipe->noted_frame = note.frame;
    pipe->ring.state->taken_notes = ++pipe->notes;
    return TW_HANDED;
}

static tw_handed take_note(tw_pipe *pipe, bool is_owner)
{
    tw_handed result = try_to_take_note(pipe, true);
    if (result == TW_HANDED_LATER) {
        const size_t limit = tw_begin_shortage(is_owner);
        result = try_to_take_note(pipe, false);
        tw_end_shortage(limit);
    }
    return result;
}

/* Notes come in the order of their frames. */
static bool has_notes_for_next_frame(const tw_pipe *pipe)
{
    return pipe->noted_frame > pipe->ring.tail.frame;
}

tw_intake tw_pipe_take_notes(tw_pipe *pipe)
{
    /* Bounded, so that a sender cannot keep this end here for ever. */
    for (size_t i = 0; i < MOST_SEGMENTS; i++) {
        if (has_notes_for_next_frame(pipe) && (tw_pipe_waiting_slots() >= MOST_WAITING_SLOTS ||
                                               pipe->ring.segment_count >= MOST_SEGMENTS))
            break;
        const tw_handed result = take_note(pipe, false);
        if (result == TW_HANDED_LATER)
            break;
        if (result != TW_HANDED)
            return result == TW_HANDED_NOTHING ? TW_INTAKE_DONE : TW_INTAKE_OVER;
    }
    return TW_INTAKE_LATER;
}

/* The sender has sent them before it wrote the frame. */
static TW_COLD tw_status catch_up_on_notes(tw_pipe *pipe, bool is_owner)
{
    const uint64_t sent = pipe->ring.state->sent_notes;
    for (size_t i = 0; pipe->notes < sent && !has_notes_for_next_frame(pipe); i++) {
        const tw_handed result = i < MOST_SEGMENTS ? take_note(pipe, is_owner) : TW_HANDED_WRONG;
        if (result != TW_HANDED)
            return result == TW_HANDED_LATER ? TW_ERR_LIMIT : TW_ERR_MALFORMED;
    }
    return TW_OK;
}

/* Frames */

/* Finds the first frame that is not revoked. */
TW_INLINE tw_status find_frame(tw_pipe *pipe, tw_ring_entry *entry, bool is_owner)
{
    tw_ring *ring = &pipe->ring;
    for (uint64_t passed = 0; !tw_ring_is_empty(ring);) { /* the bytes in this segment */
        const tw_status status = TW_UNLIKELY(ring->state->sent_notes > pipe->notes)
                                     ? catch_up_on_notes(pipe, is_owner)
                                     : TW_OK;
        if (status != TW_OK)
            return status;
        if (!tw_ring_peek(&ring->tail, entry))
            return TW_ERR_MALFORMED;
        if (TW_LIKELY(!tw_ring_is_revoked(ring)))
            return TW_OK;
        if (passed > ring->tail.segment->size) /* more than the sender can have revoked */
            return TW_ERR_MALFORMED;
        const uint64_t position = ring->tail.position;
        tw_ring_release(ring, *entry);
        passed = ring->tail.position > position ? passed + ring->tail.position - position : 0;
        tw_pipe_drop_slots(pipe, ring->tail.frame);
    }
    return TW_ERR_TIMEOUT;
}

static void judge_pace(tw_pipe *pipe)
{
    const unsigned more = 4 * pipe->appetite;
    const bool is_quick = tw_now() - pipe->returned_at < QUICK_NS && more > 0;
    pipe->appetite = !is_quick ? 1 : more < LARGEST_APPETITE ? more : LARGEST_APPETITE;
    pipe->returned_at = 0;
}

static void after_claim(tw_pipe *pipe)
{
    tw_ring_state *state = pipe->ring.state;
    if (state->reader_sleeps) /* it has found a frame at its second look */
        state->reader_sleeps = false;
    if (state->writer_sleeps && pipe->ring.tail.frame + 1 >= state->wake_at &&
        tw_ring_must_wake(&state->writer_sleeps))
        tw_pipe_call(pipe);
}

/* All that can fail comes before the claim. TW_ERR_INTERRUPTED means that the sender was first. */
TW_INLINE tw_status take_frame(tw_pipe *pipe, tw_ring_entry entry, tw_frame *frame)
{
    tw_ring *ring = &pipe->ring;
    const tw_pipe_slot *slot = STAILQ_FIRST(&pipe->slots);
    const bool has_slots = slot && slot->frame <= ring->tail.frame;
    uint8_t *bytes = malloc(entry.size + 1U);
    tw_slots slots = {has_slots ? malloc(TW_MAX_SLOTS * sizeof *slots.items) : NULL, 0};
    const bool has_memory = bytes && (slots.items || !has_slots);
    if (!has_memory || !tw_ring_claim(ring)) {
        free(bytes);
        free(slots.items);
        return has_memory ? TW_ERR_INTERRUPTED : TW_ERR_MEMORY;
    }
    after_claim(pipe);
    tw_will_fill(bytes, entry.size);
    tw_ring_copy(&ring->tail, entry, bytes);
    if (has_slots)
        tw_pipe_move_slots(pipe, ring->tail.frame, &slots);
    tw_ring_release(ring, entry);
    frame->bytes = (tw_span){bytes, entry.size};
    frame->slots = slots;
    frame->more = entry.mark;
    if (tw_pipe_is_shared(pipe))
        pipe->returned_at = tw_now();
    return TW_OK;
}

tw_status tw_pipe_read(tw_pipe *pipe, tw_frame *frame)
{
    if (TW_UNLIKELY(pipe->returned_at) && frame)
        judge_pace(pipe);
    for (int tries = 0; tries < MOST_LOST_CLAIMS; tries++) {
        tw_ring_entry entry;
        tw_status status = find_frame(pipe, &entry, true);
        if (status == TW_OK && frame)
            status = take_frame(pipe, entry, frame);
        if (status != TW_ERR_INTERRUPTED)
            return status;
    }
    return TW_ERR_MALFORMED;
}

tw_status tw_pipe_look(tw_pipe *pipe)
{
    return find_frame(pipe, &(tw_ring_entry){0}, false);
}

void tw_pipe_release(tw_frame *frame)
{
    free((void *)frame->bytes.data);
    for (size_t i = 0; i < frame->slots.count; i++)
        tw_slot_close(&frame->slots.items[i]);
    free(frame->slots.items);
}

void tw_pipe_ask(tw_pipe *pipe)
{
    tw_ring_state *state = pipe->ring.state;
    if (state->reader_sleeps)
        return;
    atomic_store_explicit(&state->appetite, pipe->appetite, memory_order_relaxed);
    state->reader_sleeps = true;
    if (tw_ring_must_wake(&state->writer_sleeps))
        tw_pipe_call(pipe);
}
