/* The tokenwire command: its own options, and the table of subcommands. */
#include <signal.h>

#include "cli/command.h"
#include "cli/output.h"

typedef struct command {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv); /* argv[0] is the name; returns the exit status */
} command;

static const command commands[] = {
    {"decode", "print frames as JSON", run_decode},
    {"encode", "turn that JSON into frames", run_encode},
    {"audit", "find the pickles in traffic, and those that would call a function", run_audit},
    {"stats", "count traffic by type and field, and follow requests", run_stats},
    {"tap", "forward frames between two endpoints, and print or record them", run_tap},
    {"replay", "send recorded frames to an endpoint", run_replay},
    {"schema", "list, show and compare layouts; generate OpenAPI and C", run_schema},
    {"route", "run one of SGLang's routers", run_route},
    {"keygen", "make the keys that protect TCP endpoints", run_keygen},
    {NULL, NULL, NULL},
};

static void print_usage(FILE *out)
{
    (void)fputs("usage: tokenwire [--help] [--version] COMMAND [ARGUMENT...]\n\n", out);
    for (const command *c = commands; c->name; c++)
        (void)fprintf(out, "  %-10s %s\n", c->name, c->summary);
    (void)fputs("\nExamples:\n"
                "  TOKENWIRE_RECORD=recordings python -m sglang.launch_server ...\n"
                "  tokenwire decode --rid 7f3a recordings\n"
                "  tokenwire audit recordings\n\n"
                "Each command has its own --help. See also `man tokenwire`.\n",
                out);
}

/* With this, no call of jansson fails for want of memory. */
static void *allocate_for_json(size_t size)
{
    return present(malloc(size ? size : 1));
}

static int run_command(int argc, char **argv)
{
    for (const command *c = commands; c->name; c++) {
        if (strcmp(c->name, argv[0]) == 0) {
            optind = 0; /* so that it can parse options of its own */
            return finish_output(c->run(argc, argv));
        }
    }
    exit_with_usage("there is no command \"%s\"; see tokenwire --help", argv[0]);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {NULL, 0, NULL, 0},
    };
    (void)signal(SIGPIPE, SIG_DFL); /* a closed pipe ends it quietly, whatever it inherited */
    (void)signal(SIGXFSZ, SIG_IGN); /* a limit on a file's size is an error like a full disk */
    json_set_alloc_funcs(allocate_for_json, free);
    int option = getopt_long(argc, argv, "+h", options, NULL);
    if (option == -1 && optind < argc)
        return run_command(argc - optind, argv + optind);
    if (option == 'V') {
        printf("tokenwire %s\n", tw_version());
    } else if (option == 'h') {
        print_usage(stdout);
    } else {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    return finish_output(EXIT_SUCCESS);
}
