/* The sending half of a link. A frame is its own until a receiver has claimed it.
 *
 * Only one pipe at a time has unclaimed frames, which are the oldest; that pipe is the *holder*.
 * All later frames wait in the sender's queue. So no receiver can get a frame before an earlier one
 * that comes to it later, whatever is taken back from whom.
 *
 * A sole receiver is the holder for good, and gets each frame at once. Several take *turns*: one
 * that asks becomes the holder, and gets as many frames as it has asked for. Its turn ends when it
 * has claimed them, or when it is late with that and another asks.
 *
 * tests/model/turns.pml is a model of this. */
#ifndef TW_TRANSPORT_LINK_SENDER_H
#define TW_TRANSPORT_LINK_SENDER_H

#include "transport/link/end.h"

typedef struct tw_turn {
    uint64_t frames; /* that the holder may still be given */
    size_t bytes;
    uint64_t first; /* the number in its pipe of the first that it was given */
    uint64_t deadline;
} tw_turn;

/* With its end set and the rest zeroed, it is ready. */
typedef struct tw_sender {
    tw_link_end *end;
    bool queues_alone; /* it takes frames while it has no receiver */
    tw_frame_queue queue;
    tw_span parts; /* of a message whose last part has yet to come */

    size_t receivers; /* the pipes that have a ring */
    uint64_t limit;   /* the least of all ends', or 0 */
    bool has_plain;   /* ZeroMQ would take a frame */
    bool is_shared;   /* it has several receivers, counting all plain ones as one */

    tw_pipe *holder;
    tw_turn turn;
    uint64_t finished_turns; /* in which something was claimed */
    unsigned late_turns;     /* since then, that were not the first for their receiver */
    size_t turns_since_plain;
    uint64_t plain_due, retry_due, trim_due; /* the last two are 0 if there is no need */

    bool has_had_backlog; /* in its queue, since the last trim */

    bool reports_losses;
    tw_frame_queue lost;
} tw_sender;

/* Takes the connection in any case. A receiver whose queue `is_limited` has yet to say to what. */
bool tw_sender_add(tw_sender *s, int connection, tw_dial *dial, bool is_limited);

/* Each acts on an event, and deals what it can. */
void tw_sender_tend_pipe(tw_sender *s, tw_pipe *pipe);
void tw_sender_tend_zmq(tw_sender *s);
void tw_sender_tend_alarm(tw_sender *s);

/* Neither waits. After false or TW_ERR_TIMEOUT, there is an event when it is worth another try. */
bool tw_sender_has_room(tw_sender *s);
tw_status tw_sender_send(tw_sender *s, const tw_frame *frame, tw_error *error);

/* Looks now for what the watcher would soon be told, such as that the holder has been killed. */
void tw_sender_refresh(tw_sender *s);

/* The frames that are not claimed, leaving out those that ZeroMQ has. */
uint64_t tw_sender_unreceived(tw_sender *s);

/* Those of them that would be lost, or be left with a busy receiver, if this end went now. If there
 * are any, there is an event when there may be none. */
uint64_t tw_sender_unsettled(tw_sender *s);

/* Takes back what it can, and closes all pipes. */
void tw_sender_close_pipes(tw_sender *s);

#endif
