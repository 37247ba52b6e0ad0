/* Streams the chosen frames of files and folders to a subcommand, in the order of their times. */
#ifndef TW_CLI_INPUT_H
#define TW_CLI_INPUT_H

#include "cli/filter.h"

/* clang-format off */
#define INPUT_OPTIONS {"schema", required_argument, NULL, 's'}, CONTENT_OPTIONS, ORIGIN_OPTIONS

#define INPUT_HELP \
    "A FILE is a recording, a folder of them, or a .frames file. With none, or -, it is\n" \
    "standard input.\n\n" \
    "  --schema SCHEMA   an SGLang release or a schema file; a recording has its own\n" \
    CONTENT_HELP ORIGIN_HELP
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

/* Takes one of INPUT_OPTIONS. */
void add_to_input(input_plan *in, int option, const char *value);

/* Reports what it cannot read, and goes on. Returns an exit status: a failure if anything was
 * unread. */
int read_input(const input_plan *in, int path_count, char **paths);

#endif
