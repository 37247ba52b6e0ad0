/* The subcommands, and what each of them needs to parse its arguments. */
#ifndef TW_CLI_COMMAND_H
#define TW_CLI_COMMAND_H

#include <tokenwire/message.h>

#include "cli/output.h"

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
int run_top(int argc, char **argv);
int run_in_python(int argc, char **argv);

/* Arguments, which end with a NULL unless there are none. */
typedef struct words {
    char **items;
    size_t count;
} words;

/* It has one of the three places to store what it is given. */
typedef struct command_option {
    const char *name;
    bool *flag;
    const char **value;
    words *values; /* it can be repeated */
    bool once;     /* a second `value` is a mistake, and does not replace the first */
} command_option;

/* The functions below end the program where they cannot go on: with EXIT_USAGE if it is for an
 * argument. What they return lasts as long as the program. */

/* Stores the options of a table that ends with {0}, deals with --help, and returns the operands. */
words parse_options(int argc, char **argv, const command_option *options, const char *help);

#define exit_with_usage(...) (complain(__VA_ARGS__), exit(EXIT_USAGE))

/* The limits of the environment. */
tw_limits limits_setting(void);

/* It has those limits. */
const tw_schema *schema_argument(const char *release_or_path);

tw_format transport_argument(const char *name);
unsigned number_argument(const char *option, const char *text, unsigned most);

/* The word that transport_argument takes. */
const char *transport_name(tw_format format);

#endif
