/* Passes descriptors over a Unix socket that keeps the bounds of messages. Nothing here waits. */
#ifndef TW_SHM_HANDOVER_H
#define TW_SHM_HANDOVER_H

#include "base/base.h"

typedef enum tw_handed {
    TW_HANDED,
    TW_HANDED_NOTHING, /* no message waits */
    TW_HANDED_LATER,   /* one does, and stays there, since the process is out of descriptors */
    TW_HANDED_WRONG,   /* the peer has hung up, or sent something else */
} tw_handed;

bool tw_hand_over(int socket, const void *note, size_t size, int fd);

/* Looks at the next message, which must be a note of exactly `size` bytes with one descriptor. The
 * message stays there until tw_finish_taking, so a caller that cannot use it yet loses nothing. */
tw_handed tw_take_over(int socket, void *note, size_t size, int *fd);
void tw_finish_taking(int socket);

/* The process keeps one spare descriptor, only to give it up when it has no other. */
void tw_open_spare(void);
void tw_close_spare(void);

/* For a moment in which a descriptor must be had: closes the spare. If it `may_lift` the soft
 * limit, which may have been lowered past that spare, it makes that the hard one. Only a call of
 * the program's own may do so, since the program may be changing the limit at any other time.
 *
 * The second call undoes both, and the descriptor must be closed by then. One thread at a time gets
 * past the first. */
size_t tw_begin_shortage(bool may_lift);
void tw_end_shortage(size_t limit);

#endif
