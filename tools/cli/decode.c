/* tokenwire decode: frames to JSON. */
#include "cli/input.h"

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
    bool with_meta = false;
    input_plan in = {.prints_along = true, .visit = print, .user = &with_meta};
    const command_option options[] = {INPUT_OPTIONS(in), {"meta", .flag = &with_meta}, {0}};
    return read_input(&in, parse_options(argc, argv, options, help));
}
