/* tokenwire decode: frames to JSON. */
#include <stdio.h>

#include "cli/input.h"
#include "cli/output.h"

/* clang-format off */
static const char help[] =
    "usage: tokenwire decode [OPTION...] [FILE...]\n\n"
    "Prints a line of JSON for each frame, of any transport. Nothing in a pickle is run.\n"
    INPUT_HELP
    "  --meta            add \"$meta\": the frame's place, transport, time and endpoint\n\n"
    "Examples:\n"
    "  tokenwire decode --schema 0.5.18 traffic.frames\n"
    "  tokenwire decode --rid 7f3a --meta recordings/ | jq .\n";
/* clang-format on */

static bool print(void *with_meta, const frame *f, tw_error *error)
{
    (void)print_frame(f, *(const bool *)with_meta, error);
    return !ferror(stdout) || flush_output();
}

int run_decode(int argc, char **argv)
{
    static const struct option options[] = {
        INPUT_OPTIONS,
        {"meta", no_argument, NULL, 'm'},
        LAST_OPTIONS,
    };
    bool with_meta = false;
    input_plan in = {.prints_along = true, .visit = print, .user = &with_meta};
    for (int option; (option = next_option(argc, argv, options, help)) != -1;) {
        if (option == 'm')
            with_meta = true;
        else
            add_to_input(&in, option, optarg);
    }
    return read_input(&in, argc - optind, argv + optind);
}
