/* The host's processes at one moment, with the part that each plays in an SGLang server.
 *
 * Nothing here needs tokenwire in the server. SGLang gives each process that it starts a title,
 * such as sglang::detokenizer. The nearest ancestor with no title is the one that launched them:
 * launch_server, `sglang serve`, or a program that has made an Engine. Its pid stands for the
 * server. */
#ifndef TW_CLI_SAMPLE_H
#define TW_CLI_SAMPLE_H

#include "base/stats.h"
#include "cli/proc.h"

typedef enum role {
    ROLE_NONE, /* it is in no server */
    ROLE_HTTP, /* it has a tokenizer manager: the launcher, or else each tokenizer worker */
    ROLE_DETOKENIZER,
    ROLE_ROUTER, /* among replicas, detokenizers or tokenizer workers */
    ROLE_SCHEDULER,
    ROLE_OTHER,
    ROLE_COUNT,
} role;

typedef struct process {
    pid_t pid, parent; /* as seen from here. In a container, the pids in its record are others */
    bool is_shown;     /* the user has asked for it */
    char title[64];    /* such as scheduler_TP0, or empty */

    tw_stats *stats; /* NULL unless it runs on tokenwire */
    uint64_t stats_read_at;
    ino_t pid_namespace;

    /* The rest is only for a process that has a role. */
    role role;
    pid_t server;
    char name[64];
    uint64_t cpu_time, cpu_read_at;
    thread *threads;
    size_t thread_count;
} process;

typedef struct sample {
    process *processes; /* by pid */
    size_t count;
} sample;

/* It shows the `roots` and their descendants, or every process if there are no roots. It has the
 * others too, since they may know the backlog of one that is shown, or belong to its server. */
sample take_sample(const pid_t *roots, size_t root_count);
void free_sample(sample s);

/* NULL if the sample has no such process. */
process *find_process(const sample *s, pid_t pid);

#define for_each_process(p, s)                                                                     \
    for (process * (p) = (s)->processes; (p) < (s)->processes + (s)->count; (p)++)

#endif
