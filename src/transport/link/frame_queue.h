/* Frames that a sender keeps in its own memory, in order, until some receiver can take them. */
#ifndef TW_TRANSPORT_LINK_FRAME_QUEUE_H
#define TW_TRANSPORT_LINK_FRAME_QUEUE_H

#include "transport/transport.h"

/* It owns the descriptors of its slots, which are not mapped. */
typedef struct tw_queued_frame {
    struct tw_queued_frame *next;
    tw_span bytes;
    tw_slots slots;
    bool has_parts;
    bool was_linked; /* it has been in a pipe before */
    tw_slot_file room[];
} tw_queued_frame;

/* A zeroed one is empty and ready. */
typedef struct tw_frame_queue {
    tw_queued_frame *first, *last;
    size_t count, bytes;
} tw_frame_queue;

/* Adds one at the end, whose bytes and slots are the caller's to fill in. NULL if out of memory. */
tw_queued_frame *tw_queue_add(tw_frame_queue *queue, size_t size, size_t most_slots);

/* Adds a copy. False if out of memory. */
bool tw_queue_push(tw_frame_queue *queue, const tw_frame *frame);

/* The first, which lasts until it is dropped. */
tw_frame tw_queue_peek(const tw_frame_queue *queue);
void tw_queue_drop(tw_frame_queue *queue);

/* Moves all of `earlier` to the front. */
void tw_queue_put_back(tw_frame_queue *queue, tw_frame_queue *earlier);

/* For a forked child, in which freeing the frames would copy their pages. */
void tw_queue_close_slots(const tw_frame_queue *queue);

void tw_queue_reset(tw_frame_queue *queue);

#endif
