/* Frames from one sender to one receiver.
 *
 * They go by a ring, and an eventfd called the bell wakes the receiver. A Unix connection does the
 * rest. The sender hands over each file in a *note*: the ring's state, the bell, the segments and
 * the frames' slots. The receiver sends only its *call*, which has the limit of its queue: at first
 * if it has dialled or has a limit, and then whenever the sender must wake. The connection's
 * hang-up tells each side that the other is gone.
 *
 * The sender needs no answer to any of this, so its first frame is as safe as any other. */
#ifndef TW_TRANSPORT_LINK_PIPE_H
#define TW_TRANSPORT_LINK_PIPE_H

#include <sys/queue.h>
#include <sys/types.h>

#include "shm/ring.h"
#include "transport/events/events.h"
#include "transport/link/frame_queue.h"
#include "transport/link/options.h"

/* The flags of the ring. */
enum {
    TW_PIPE_CLOSED = 1,   /* the receiver wants no more frames this way */
    TW_PIPE_SHARED = 2,   /* the sender has other receivers, and writes only when this one asks */
    TW_PIPE_MEASURED = 4, /* the sender reports what is unread, so the receiver must not */
};

typedef enum tw_note_kind {
    TW_NOTE_STATE,
    TW_NOTE_BELL,
    TW_NOTE_SEGMENT,
    TW_NOTE_SLOT,
} tw_note_kind;

typedef struct tw_note {
    uint64_t kind;
    uint64_t frame;  /* the number of the first that needs the file */
    tw_slot_ref ref; /* a segment has only the size */
} tw_note;

/* A slot of a frame that is not yet received. The sender's is held, and the receiver's mapped. */
typedef struct tw_pipe_slot {
    STAILQ_ENTRY(tw_pipe_slot) in_pipe;
    uint64_t frame;
    tw_slot_file file;
} tw_pipe_slot;

typedef struct tw_pipe {
    tw_ring ring;
    int connection; /* -1 once the receiver has seen it end */
    int bell;       /* or -1 */
    uint64_t notes; /* sent or taken */
    uint64_t limit; /* of the receiver's queue, or 0 */
    STAILQ_HEAD(, tw_pipe_slot) slots;
    bool is_greeted; /* the peer's first notes have come, or it has shown that it is there */

    /* The sender's. */
    uint64_t handed_for; /* one more than the last frame for which slots were handed over */
    uint64_t trimmed_at; /* the bytes written by the last trim */
    bool holds_slots;    /* until their frames are claimed, so that it can take those back */
    bool is_deserted;    /* the connection has ended */

    /* The receiver's. */
    const tw_link_options *options;
    const tw_events *events; /* in which the bell has the pipe's tag */
    uint64_t noted_frame;    /* of the last note */
    uint32_t noted_slots;    /* for that frame */
    /* It keeps the bell, and rings that in place of a call, which costs more. */
    bool calls_by_bell;
    uint64_t returned_at; /* when it last gave out a frame, if the sender is shared */
    unsigned appetite;

    /* For the end that has it. */
    uint32_t tag;
    struct tw_dial *dial;
    TAILQ_ENTRY(tw_pipe) in_awake, in_resting;
    bool is_awake, is_resting;
    uint64_t missed_turn; /* one more than the finished turns when it last let its own pass */
} tw_pipe;

/* Takes the connection, unless it is out of memory and returns NULL. */
tw_pipe *tw_pipe_create(int connection);

/* Says nothing to the peer, so a forked child may call it. */
void tw_pipe_destroy(tw_pipe *pipe);

static inline bool tw_pipe_is_shared(const tw_pipe *pipe)
{
    return pipe->ring.state->flags & TW_PIPE_SHARED;
}

/* The process at the other end, or 0 if it is not in this one's namespace. */
pid_t tw_pipe_peer(const tw_pipe *pipe);

/* Closes the slots of the frames before this one. */
void tw_pipe_drop_slots(tw_pipe *pipe, uint64_t frame);

/* Moves the slots of this frame, which must be the first that has any, to the end of `slots`. */
void tw_pipe_move_slots(tw_pipe *pipe, uint64_t frame, tw_slots *slots);

/* How many slots the receivers of this process have mapped for frames that they have not read. */
size_t tw_pipe_waiting_slots(void);

/* Takes the file in any case. False if out of memory. */
bool tw_pipe_add_slot(tw_pipe *pipe, uint64_t frame, tw_slot_file *file);

#endif
