/* How hard a server and its processes worked between two samples. */
#ifndef TW_CLI_LOAD_H
#define TW_CLI_LOAD_H

#include "cli/sample.h"

/* The shares are of one core. A process's loop is the thread that all of its messages pass. */
typedef struct process_load {
    const process *process; /* in the later sample */
    bool is_measured;       /* false if it is new, or the kernel has no figures for its threads */
    double cpu;             /* all of its threads ran */
    double zmq;             /* ZeroMQ's threads ran, which need no interpreter lock */
    double loop, waiting;   /* its loop ran, and waited for a core */
    double messages_per_s;  /* roughly, and in both directions together */
    uint64_t native_events, python_events; /* steps of streamed answers, by who wrote them */
} process_load;

typedef struct server_load {
    const process *launcher;
    const char *mode; /* tokenwire's, "off", or NULL if that cannot be seen */
    bool has_rust_front_end;
    bool has_untitled_workers; /* tokenizer workers that have joined an Engine, or are starting */
    process_load *processes;
    size_t count;
} server_load;

/* It points into `now`. The caller frees its `processes`. */
server_load measure_server(const process *launcher, const sample *before, const sample *now);

#endif
