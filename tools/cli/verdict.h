/* What limits a server's throughput, and whether native mode would raise it. */
#ifndef TW_CLI_VERDICT_H
#define TW_CLI_VERDICT_H

#include "cli/load.h"

typedef struct verdict {
    const char *word; /* one of those that docs/command.md lists */
    char advice[768]; /* sentences for the operator, which may quote a process's own text */
} verdict;

verdict judge(const server_load *server);

/* The word for a role, which is also the verdict if a process with that role is the limit. */
const char *role_name(role r);

#endif
