/* Streams the chosen frames of files and folders to a subcommand, in the order of their times. */
#ifndef TW_CLI_INPUT_H
#define TW_CLI_INPUT_H

#include "cli/filter.h"

/* clang-format off */
#define INPUT_OPTIONS(in) \
    {"schema", .value = &(in).schema}, CONTENT_OPTIONS((in).chosen), \
    {"process", .values = &(in).chosen.processes}, {"direction", .values = &(in).chosen.directions}

#define INPUT_HELP \
    "A FILE is a recording, a folder of them, or a .frames file. With none, or -, it is\n" \
    "standard input.\n\n" \
    "  --schema SCHEMA   an SGLang release or a schema file; by default a recording's own, and\n" \
    "                    else the installed SGLang's\n" \
    CONTENT_HELP \
    "  --process NAME    only what this process, by name or pid, recorded; can be repeated\n" \
    "  --direction WAY   only what was sent, or received\n"
/* clang-format on */

/* The frame lasts for the call. An error that it leaves is reported as that frame's. It returns
 * whether to go on. */
typedef bool frame_fn(void *user, const frame *f, tw_error *error);

typedef struct input_plan {
    const char *schema;
    filter chosen;
    bool wants_bytes;  /* frames are decoded only if the filter needs it */
    bool wants_bad;    /* a frame that cannot be decoded is visited too, with no message */
    bool prints_along; /* so a terminal shows progress already */
    frame_fn *visit;
    void *user;
} input_plan;

/* Reports what it cannot read, and goes on. Returns an exit status: a failure if anything was
 * unread. */
int read_input(const input_plan *in, words paths);

#endif
