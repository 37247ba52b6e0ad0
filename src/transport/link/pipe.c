#include "transport/link/pipe.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/huge_pages.h"
#include "shm/memory.h"

static void free_slots(tw_slots slots)
{
    for (size_t i = 0; i < slots.count; i++)
        tw_slot_close(&slots.items[i]);
    free(slots.items);
}

static void wake_peer(const tw_pipe *pipe)
{
    if (tw_ring_must_wake(&pipe->ring))
        (void)eventfd_write(pipe->bell, 1);
}

/* Opening and closing */

tw_pipe *tw_pipe_create(const tw_events *events, int connection)
{
    tw_pipe *pipe = connection < 0 ? NULL : malloc(sizeof *pipe);
    if (pipe) {
        *pipe = (tw_pipe){.ring.fd = -1, .events = events, .connection = connection, .bell = -1};
        if (tw_events_watch(events, connection, &pipe->seen))
            return pipe;
    }
    tw_close(&connection);
    free(pipe);
    return NULL;
}

void tw_pipe_destroy(tw_pipe *pipe)
{
    if (!pipe)
        return;
    if (pipe->events->fd >= 0) {
        if (pipe->ring.states)
            tw_ring_own(&pipe->ring)->flags |= TW_PIPE_CLOSED;
        tw_events_forget(pipe->events, pipe->connection);
        tw_events_forget(pipe->events, pipe->bell);
        (void)shutdown(pipe->connection, SHUT_RDWR); /* a forked child may have it too */
    }
    tw_close(&pipe->connection);
    tw_close(&pipe->bell);
    tw_ring_close(&pipe->ring);
    free_slots(pipe->slots);
    free(pipe);
}

pid_t tw_pipe_peer(const tw_pipe *pipe)
{
    struct ucred peer = {0};
    (void)getsockopt(pipe->connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

bool tw_pipe_greet(tw_pipe *pipe, uint64_t id)
{
    pipe->id = id;
    pipe->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return pipe->bell >= 0 && tw_ring_create(&pipe->ring) &&
           tw_hand_over(pipe->connection, &id, sizeof id, (int[]){pipe->ring.fd, pipe->bell}, 2);
}

tw_handed tw_pipe_take_greeting(tw_pipe *pipe)
{
    int fds[2];
    const tw_handed result = tw_take_over(pipe->connection, &pipe->id, sizeof pipe->id, fds, 2);
    if (result != TW_HANDED)
        return result;
    pipe->bell = fds[1];
    return tw_ring_open(&pipe->ring, fds[0]) && tw_events_watch(pipe->events, pipe->bell, NULL)
               ? TW_HANDED
               : TW_HANDED_WRONG;
}

/* Sending */

static bool holds(const tw_ring *ring, uint64_t frames, size_t bytes)
{
    return ring->frames - tw_ring_peer(ring)->frames >= frames && tw_ring_unread(ring) >= bytes;
}

bool tw_pipe_is_full(tw_pipe *pipe, uint64_t frames, size_t bytes)
{
    if (!holds(&pipe->ring, frames, bytes))
        return false;
    /* Only now, since a sender also hears the bell when it rings it. */
    const bool can_hear = tw_events_watch(pipe->events, pipe->bell, NULL);
    tw_ring_will_sleep(&pipe->ring);
    return can_hear && holds(&pipe->ring, frames, bytes);
}

/* Hands over each slot that the frame names, once. `*handed` is right after a failure too. */
static bool hand_slots(const tw_pipe *pipe, const tw_frame *frame, uint32_t *handed,
                       uint64_t *bytes)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader r = tw_reader_of(frame->bytes, &ignored);
    bool is_handed[TW_MAX_SLOTS] = {0};
    for (tw_slot_ref ref; tw_next_slot_ref(&r, &ref);) {
        const tw_slot_file *slot = tw_slots_find(frame->slots, ref);
        if (!slot || is_handed[slot - frame->slots.items])
            continue;
        if (!tw_hand_slot(pipe->connection, slot))
            return false;
        is_handed[slot - frame->slots.items] = true;
        *handed += 1;
        *bytes += ref.size;
    }
    return true;
}

static bool write_frame(tw_pipe *pipe, tw_span bytes, uint32_t handed)
{
    /* A pipe that fails is closed, and the slots already handed over go with its connection. */
    if (!tw_ring_write(&pipe->ring, bytes, handed))
        return false;
    wake_peer(pipe);
    return true;
}

static TW_COLD bool send_with_slots(tw_pipe *pipe, const tw_frame *frame, uint64_t *pooled,
                                    tw_error *error)
{
    uint32_t handed = 0;
    uint64_t bytes = 0;
    if (hand_slots(pipe, frame, &handed, &bytes)) {
        *pooled += bytes;
        return write_frame(pipe, frame->bytes, handed);
    }
    const tw_span whole = tw_inlined(frame->bytes, frame->slots, error);
    const bool sent = whole.data && write_frame(pipe, whole, handed);
    free((void *)whole.data);
    return sent;
}

bool tw_pipe_send(tw_pipe *pipe, const tw_frame *frame, uint64_t *pooled, tw_error *error)
{
    return frame->slots.count > 0 ? send_with_slots(pipe, frame, pooled, error)
                                  : write_frame(pipe, frame->bytes, 0);
}

/* Receiving */

/* They were handed over before their frame was written. */
static TW_COLD tw_status take_slots(tw_pipe *pipe, int *spare, uint32_t count)
{
    if (count > TW_MAX_SLOTS)
        return TW_ERR_MALFORMED;
    if (!pipe->slots.items)
        pipe->slots.items = calloc(TW_MAX_SLOTS, sizeof *pipe->slots.items);
    if (!pipe->slots.items)
        return TW_ERR_MEMORY;
    for (; pipe->handed < count; pipe->handed++) {
        tw_slot_file *slot = &pipe->slots.items[pipe->slots.count];
        const tw_handed result = tw_take_slot(pipe->connection, spare, slot);
        if (result != TW_HANDED)
            return result == TW_HANDED_LATER ? TW_ERR_TIMEOUT : TW_ERR_MALFORMED;
        pipe->slots.count += slot->data != NULL;
    }
    return TW_OK;
}

tw_status tw_pipe_receive(tw_pipe *pipe, int *spare, tw_frame *frame)
{
    tw_ring_entry entry;
    if (!tw_ring_peek(&pipe->ring, &entry))
        return TW_ERR_MALFORMED;
    const tw_status status = entry.tag > 0 ? take_slots(pipe, spare, entry.tag) : TW_OK;
    if (status != TW_OK)
        return status;
    uint8_t *bytes = malloc(entry.size + 1);
    if (!bytes)
        return TW_ERR_MEMORY;
    tw_will_fill(bytes, entry.size);
    if (!tw_ring_copy(&pipe->ring, &entry, bytes)) {
        free(bytes);
        return TW_ERR_MALFORMED;
    }
    tw_ring_skip(&pipe->ring, &entry);
    wake_peer(pipe);

    frame->bytes = (tw_span){bytes, entry.size};
    frame->slots = pipe->slots;
    frame->more = false;
    pipe->slots = (tw_slots){0};
    pipe->handed = 0;
    return TW_OK;
}

void tw_pipe_release(tw_frame *frame)
{
    free((void *)frame->bytes.data);
    free_slots(frame->slots);
}
