/* The tokenwire command: its own options, and the table of subcommands. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <tokenwire/base.h>

#include "cli/route.h"

enum {
    EXIT_USAGE = 2,
};

typedef struct command {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv); /* argv[0] is the name; returns the exit status */
} command;

static const command commands[] = {
    {"route", "run one of SGLang's routers", route_main},
    {NULL, NULL, NULL},
};

static void print_usage(FILE *out)
{
    (void)fputs("usage: tokenwire [--help] [--version] COMMAND [ARGUMENT...]\n", out);
    for (const command *c = commands; c->name; c++)
        (void)fprintf(out, "  %-10s %s\n", c->name, c->summary);
}

static int run_command(int argc, char **argv)
{
    for (const command *c = commands; c->name; c++) {
        if (strcmp(c->name, argv[0]) == 0) {
            optind = 0; /* so that it can parse options of its own */
            return c->run(argc, argv);
        }
    }
    (void)fprintf(stderr, "tokenwire: there is no command \"%s\"; see tokenwire --help\n", argv[0]);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {NULL, 0, NULL, 0},
    };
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
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
