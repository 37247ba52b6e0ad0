/* Reads a recording or a .frames file from a stream, an entry at a time. It never seeks, and holds
 * only the entry that it last read. */
#ifndef TW_RECORD_PLAYER_H
#define TW_RECORD_PLAYER_H

#include <stdio.h>

#include "record/format.h"

/* Set `file`, which stays the caller's, and `max_frame`, and zero the rest. */
typedef struct tw_player {
    FILE *file;
    size_t max_frame;
    bool is_recording; /* known after the first read */
    uint32_t pid;      /* of the process that recorded */
    uint64_t offset;   /* of the entry last read, or of the one that could not be */
    uint64_t position; /* how much has been read */
    uint8_t *buffer;
    size_t capacity;
} tw_player;

/* Reads the next entry, whose spans last until the next call. A recording's first is its source. A
 * .frames file has only sent ones, with no time and no label. A frame over `max_frame` is passed
 * over: its data has a size, and is NULL.
 *
 * False at the end, or with an error, after which nothing more can be read. TW_ERR_TRUNCATED means
 * that the stream ends inside an entry. */
bool tw_player_next(tw_player *player, tw_entry *entry, tw_error *error);

/* Frees the buffer, and steps back to the entry last read. To go on, give the player a file that
 * stands at `position`. */
void tw_player_reset(tw_player *player);

#endif
