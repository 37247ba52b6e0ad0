/* Passes descriptors over a Unix socket that keeps the bounds of messages. Nothing here waits. */
#ifndef TW_SHM_HANDOVER_H
#define TW_SHM_HANDOVER_H

#include "shm/slot.h"

enum {
    TW_MAX_HANDED = 2, /* descriptors in one message */
};

typedef enum tw_handed {
    TW_HANDED,
    TW_HANDED_NOTHING, /* no message waits */
    TW_HANDED_LATER,   /* one does, and stays there, since the process is out of descriptors */
    TW_HANDED_WRONG,   /* the peer has hung up, or sent something else */
} tw_handed;

bool tw_hand_over(int socket, const void *note, size_t size, const int *fds, size_t count);

/* Takes a note of exactly `size` bytes, with exactly `count` descriptors. */
tw_handed tw_take_over(int socket, void *note, size_t size, int *fds, size_t count);

bool tw_hand_slot(int socket, const tw_slot_file *slot);

/* A descriptor that is held only to be given up when the process has no other. -1 if it has none
 * now. */
int tw_open_spare(void);

/* For a moment in which a descriptor must be had: closes a spare, and lifts the soft limit to the
 * hard one, since it may have been lowered past that spare. The second call undoes both. */
size_t tw_begin_shortage(int *spare);
void tw_end_shortage(int *spare, size_t limit);

/* A slot that had to take the place of `spare` has no descriptor. One that cannot be mapped is
 * taken all the same, and has no data. */
tw_handed tw_take_slot(int socket, int *spare, tw_slot_file *slot);

#endif
