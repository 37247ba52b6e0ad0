#include "transport/link/frame_queue.h"

#include <stdlib.h>

tw_queued_frame *tw_queue_add(tw_frame_queue *queue, size_t size, size_t most_slots)
{
    tw_queued_frame *frame = malloc(sizeof *frame + most_slots * sizeof *frame->room + size);
    if (!frame)
        return NULL;
    *frame = (tw_queued_frame){.bytes = {(uint8_t *)(frame->room + most_slots), size},
                               .slots = {frame->room, 0}};
    *(queue->first ? &queue->last->next : &queue->first) = frame;
    queue->last = frame;
    queue->count++;
    queue->bytes += size;
    return frame;
}

static void close_slots(tw_slots slots)
{
    for (size_t i = 0; i < slots.count; i++)
        tw_slot_close(&slots.items[i]);
}

/* Takes the slots in any case. */
static bool push_copy(tw_frame_queue *queue, tw_span bytes, tw_slots slots, bool has_parts)
{
    tw_queued_frame *copy = tw_queue_add(queue, bytes.size, slots.count);
    if (!copy) {
        close_slots(slots);
        return false;
    }
    if (bytes.size > 0)
        memcpy((void *)copy->bytes.data, bytes.data, bytes.size);
    while (copy->slots.count < slots.count) {
        copy->room[copy->slots.count] = slots.items[copy->slots.count];
        copy->slots.count++;
    }
    copy->has_parts = has_parts;
    return true;
}

static TW_COLD bool push_with_slots(tw_frame_queue *queue, const tw_frame *frame)
{
    tw_slot_file files[TW_MAX_SLOTS];
    tw_slots held = {files, 0};
    while (held.count < frame->slots.count &&
           tw_slot_hold(&files[held.count], &frame->slots.items[held.count]))
        held.count++;
    if (held.count == frame->slots.count)
        return push_copy(queue, frame->bytes, held, false);

    close_slots(held);
    const tw_span whole = tw_self_contained(frame->bytes, frame->slots);
    const bool ok = whole.data && push_copy(queue, whole, (tw_slots){0}, false);
    free((void *)whole.data);
    return ok;
}

bool tw_queue_push(tw_frame_queue *queue, const tw_frame *frame)
{
    return frame->slots.count > 0 ? push_with_slots(queue, frame)
                                  : push_copy(queue, frame->bytes, (tw_slots){0}, frame->more);
}

tw_frame tw_queue_peek(const tw_frame_queue *queue)
{
    const tw_queued_frame *first = queue->first;
    return (tw_frame){.bytes = first->bytes, .slots = first->slots, .more = first->has_parts};
}

void tw_queue_drop(tw_frame_queue *queue)
{
    tw_queued_frame *frame = queue->first;
    queue->first = frame->next;
    queue->count--;
    queue->bytes -= frame->bytes.size;
    close_slots(frame->slots);
    free(frame);
}

void tw_queue_put_back(tw_frame_queue *queue, tw_frame_queue *earlier)
{
    if (!earlier->first)
        return;
    earlier->last->next = queue->first;
    *queue = (tw_frame_queue){earlier->first, queue->first ? queue->last : earlier->last,
                              earlier->count + queue->count, earlier->bytes + queue->bytes};
    *earlier = (tw_frame_queue){0};
}

void tw_queue_close_slots(const tw_frame_queue *queue)
{
    for (const tw_queued_frame *frame = queue->first; frame; frame = frame->next)
        close_slots(frame->slots);
}

void tw_queue_reset(tw_frame_queue *queue)
{
    while (queue->first)
        tw_queue_drop(queue);
}
