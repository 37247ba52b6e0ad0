/* What Linux's /proc says of a process. Any process may end at any time, so a file that cannot be
 * read is no error: it reads as empty. */
#ifndef TW_CLI_PROC_H
#define TW_CLI_PROC_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The figures are totals since the thread began, and the times are in nanoseconds. */
typedef struct thread {
    pid_t id;
    char name[16];
    uint64_t running;
    uint64_t waiting; /* ready to run, but with no free core or with its cgroup's quota spent */
    uint64_t turns;   /* how often it has been given a core */
} thread;

/* These two return an array that the caller frees. Processes are in order of pid. */
pid_t *list_processes(size_t *count);
thread *list_threads(pid_t pid, size_t *count);

/* Stores the terminated start of /proc/PID/`file`, and returns whether there was any. */
bool read_proc_file(pid_t pid, const char *file, char *text, size_t capacity);

/* Stores the name of the process's program, which has none of its arguments. */
void read_program_name(pid_t pid, char name[16]);

/* 0 if it has none. */
pid_t parent_of(pid_t pid);

/* Nanoseconds that its threads have run, including those that have ended. */
uint64_t cpu_time_of(pid_t pid);

/* In a container a process has a second pid, which is the one that it knows. These give that pid,
 * and the namespace in which it is valid. */
pid_t inner_pid_of(pid_t pid);
ino_t pid_namespace_of(pid_t pid);

typedef enum mapping {
    MAPPING_ABSENT,
    MAPPING_PRESENT,
    MAPPING_HIDDEN, /* the process is not ours to look at */
} mapping;

/* Whether it has mapped a file whose path matches a shell pattern, in which * matches / too. */
mapping find_mapping(pid_t pid, const char *pattern);

#endif
