/* One input file, read a frame ahead so that several can be merged by time. */
#ifndef TW_CLI_SOURCE_H
#define TW_CLI_SOURCE_H

#include "base/names.h"
#include "cli/frame.h"
#include "record/player.h"

/* What sources share. Set `limits`, and zero the rest. */
typedef struct shelf {
    tw_limits limits;
    size_t open_count;
    tw_names schemas; /* by their text, which the recordings of one server all repeat */
    tw_arena arena;   /* has the sources */
} shelf;

typedef struct source {
    frame next; /* if `has_next`; its schema is the recording's own, or NULL */
    bool has_next;
    size_t rank;   /* the caller's */
    uint64_t size; /* 0 if it is a stream */
    tw_player player;
    shelf *shelf;
} source;

bool is_named_as_recording(const char *path);

/* Opens a file, or for "-" standard input, and reads its first frame. These functions report what
 * they cannot read. */
source *source_open(shelf *home, const char *path);
void source_advance(source *s);

/* Gives up the descriptor and the frame's bytes, unless they cannot be had again. */
void source_rest(source *s);

/* Takes them again. False if the frame has gone. */
bool source_wake(source *s);

void shelf_reset(shelf *home);

#endif
