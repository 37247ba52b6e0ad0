/* One input file, read a frame ahead so that several can be merged by time. */
#ifndef TW_CLI_SOURCE_H
#define TW_CLI_SOURCE_H

#include "cli/frame.h"
#include "record/player.h"

typedef struct source {
    frame next; /* if `has_next`; its schema is the recording's own, or NULL */
    bool has_next;
    bool has_failed; /* and has said why */
    uint64_t size;   /* 0 if it is a stream */
    tw_player player;

    /* Private. */
    uint64_t frames;
    char process[64];
    tw_schema *schema;
} source;

/* Opens a file, or for "-" standard input, and reads its first frame. Borrows `path`. */
void source_open(source *s, const char *path);

void source_advance(source *s);
void source_close(source *s);

#endif
