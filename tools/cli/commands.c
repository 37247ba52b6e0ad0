#include "cli/commands.h"

#include <signal.h>

#include "cli/command.h"
#include "transport/zmq/libzmq.h"

typedef struct command {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv); /* argv[0] is the name; returns the exit status */
    bool needs_zmq;
} command;

static const command commands[] = {
    {"doctor", "say whether tokenwire would be on, and what would be native", run_in_python, false},
    {"top", "watch a running server, and see what limits it", run_top, false},
    {"decode", "print frames as JSON", run_decode, false},
    {"encode", "turn that JSON into frames", run_encode, false},
    {"audit", "find the pickles in traffic, and say if native mode would carry it", run_audit,
     false},
    {"stats", "count traffic by type and field, and follow requests", run_stats, false},
    {"tap", "forward frames between two endpoints, and print or record them", run_tap, true},
    {"replay", "send recorded frames to an endpoint", run_replay, true},
    {"schema", "list, show and compare layouts; generate OpenAPI and C", run_schema, false},
    {"export", "write the schema of the installed SGLang, or of your own", run_in_python, false},
    {"route", "run one of SGLang's routers", run_route, true},
    {"keygen", "make the keys that protect TCP endpoints", run_keygen, true},
    {0},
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
        if (strcmp(c->name, argv[0]) != 0)
            continue;
        if (!c->needs_zmq || tw_zmq.send)
            return c->run(argc, argv);
        complain("%s needs libzmq, which this pyzmq hides; install pyzmq from a wheel", c->name);
        return EXIT_FAILURE;
    }
    if (strcmp(argv[0], "--version") == 0)
        printf("tokenwire %s\n", tw_version());
    else if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0)
        print_usage(stdout);
    else
        exit_with_usage("there is no command \"%s\"; see tokenwire --help", argv[0]);
    return EXIT_SUCCESS;
}

int run_command_line(int argc, char **argv)
{
    (void)signal(SIGPIPE, SIG_DFL); /* a closed pipe ends it quietly, whatever it inherited */
    (void)signal(SIGXFSZ, SIG_IGN); /* a limit on a file's size is an error like a full disk */
    json_set_alloc_funcs(allocate_for_json, free);
    if (argc > 1)
        return finish_output(run_command(argc - 1, argv + 1));
    print_usage(stderr);
    return EXIT_USAGE;
}
