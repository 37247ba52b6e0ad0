/* The tokenwire command: its own options, and the table of subcommands. */
#ifndef TW_CLI_COMMANDS_H
#define TW_CLI_COMMANDS_H

/* As main. */
int run_command_line(int argc, char **argv);

#endif
