#include "transport/link/pipe.h"

#include <stdlib.h>
#include <sys/socket.h>

#include "base/descriptors.h"

static atomic_size_t waiting_slots;

tw_pipe *tw_pipe_create(int connection)
{
    tw_pipe *pipe = malloc(sizeof *pipe);
    if (pipe) {
        *pipe = (tw_pipe){.connection = connection, .bell = -1};
        STAILQ_INIT(&pipe->slots);
    }
    return pipe;
}

pid_t tw_pipe_peer(const tw_pipe *pipe)
{
    struct ucred peer = {0};
    (void)getsockopt(pipe->connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

/* Slots */

size_t tw_pipe_waiting_slots(void)
{
    return waiting_slots;
}

bool tw_pipe_add_slot(tw_pipe *pipe, uint64_t frame, tw_slot_file *file)
{
    tw_pipe_slot *slot = malloc(sizeof *slot);
    if (!slot) {
        tw_slot_close(file);
        return false;
    }
    *slot = (tw_pipe_slot){.frame = frame, .file = *file};
    STAILQ_INSERT_TAIL(&pipe->slots, slot, in_pipe);
    waiting_slots += file->data != NULL;
    return true;
}

/* False unless the first slot is of this frame or an earlier one. */
static bool take_slot(tw_pipe *pipe, uint64_t frame, tw_slot_file *file)
{
    tw_pipe_slot *slot = STAILQ_FIRST(&pipe->slots);
    if (!slot || slot->frame > frame)
        return false;
    STAILQ_REMOVE_HEAD(&pipe->slots, in_pipe);
    *file = slot->file;
    waiting_slots -= file->data != NULL;
    free(slot);
    return true;
}

static void drop_slots_through(tw_pipe *pipe, uint64_t frame)
{
    for (tw_slot_file file; take_slot(pipe, frame, &file);)
        tw_slot_close(&file);
}

void tw_pipe_drop_slots(tw_pipe *pipe, uint64_t frame)
{
    if (frame > 0)
        drop_slots_through(pipe, frame - 1);
}

void tw_pipe_move_slots(tw_pipe *pipe, uint64_t frame, tw_slots *slots)
{
    for (tw_slot_file file; take_slot(pipe, frame, &file);)
        slots->items[slots->count++] = file;
}

/* The end */

void tw_pipe_destroy(tw_pipe *pipe)
{
    drop_slots_through(pipe, UINT64_MAX);
    tw_ring_close(&pipe->ring);
    tw_close(&pipe->bell);
    tw_close(&pipe->connection);
    free(pipe);
}
