/* The command as a program of its own. python/ext/command is the other way in. */
#include "cli/commands.h"

int main(int argc, char **argv)
{
    return run_command_line(argc, argv);
}
