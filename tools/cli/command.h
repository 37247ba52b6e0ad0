/* The subcommands, and what each of them needs to parse its arguments. */
#ifndef TW_CLI_COMMAND_H
#define TW_CLI_COMMAND_H

#include <getopt.h>
#include <stdlib.h>
#include <tokenwire/message.h>

#include "base/error.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE. docs/command.md promises these numbers. */
enum {
    EXIT_USAGE = 2,
    EXIT_FOUND = 3, /* pickles, or layouts that differ */
    EXIT_CALLS = 4, /* a pickle that would call a function */
};

/* argv[0] is the subcommand's name. Each returns the exit status. */
int run_decode(int argc, char **argv);
int run_encode(int argc, char **argv);
int run_audit(int argc, char **argv);
int run_stats(int argc, char **argv);
int run_tap(int argc, char **argv);
int run_replay(int argc, char **argv);
int run_schema(int argc, char **argv);
int run_route(int argc, char **argv);
int run_keygen(int argc, char **argv);

/* The functions below end the program where they cannot go on: with EXIT_USAGE if it is for an
 * argument. */

/* The entry for --help, and the end of a table of options. */
#define LAST_OPTIONS {"help", no_argument, NULL, 'h'}, {0}

/* getopt_long, which also deals with --help and with mistakes. */
int next_option(int argc, char **argv, const struct option *options, const char *help);

_Noreturn void exit_with_usage(const char *format, ...) TW_PRINTF(1, 2);

/* The limits of the environment. */
tw_limits limits_setting(void);

/* It has those limits. */
tw_schema *schema_argument(const char *release_or_path);

tw_format transport_argument(const char *name);
unsigned number_argument(const char *option, const char *text, unsigned most);

/* The word that transport_argument takes. */
const char *transport_name(tw_format format);

/* Passes on the result of an allocation, unless that failed. */
void *present(void *memory);

/* Zeroed memory. */
void *allocate(size_t count, size_t item_size);

#endif
