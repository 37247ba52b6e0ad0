/* The record in which a process shows its counters and its state to others.
 *
 * It is a small file that the process maps and keeps open: a memfd, which goes when the
 * process does, or a file in the TOKENWIRE_STATS folder. A reader finds it among the process's
 * descriptors. tokenwire/_stats.py fills in all but the counters.
 *
 * A stopped process cannot measure its own backlog, so its senders do. The whole backlog of a
 * process is its own `queued_bytes` and the entries that name it in the others' `queues`. */
#ifndef TW_BASE_STATS_H
#define TW_BASE_STATS_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/counters.h"

#define TW_STATS_MAGIC "twstats2"
#define TW_STATS_SUFFIX ".counters" /* of the file's name */

enum {
    TW_MAX_PARTS = 16,
    TW_MAX_QUEUES = 32,
};

/* A part of a server that can be native, such as the detokenizer. Only _stats.py lists them. */
typedef struct tw_part {
    char state[256]; /* "native", "not needed", or why it is not native */
    char name[16];   /* empty if the process has said nothing of it */
} tw_part;

/* Bytes that this process has sent to another, and that the other has not read. */
typedef struct tw_queue {
    uint64_t pid, bytes;
} tw_queue;

typedef struct tw_stats {
    tw_counters counters;
    uint64_t queued_bytes, pool_used_bytes, pool_size_bytes; /* as of the last second */
    uint64_t pid;
    char magic[8];
    char mode[16];
    char name[64]; /* such as scheduler_TP0 */
    tw_part parts[TW_MAX_PARTS];
    tw_queue queues[TW_MAX_QUEUES];        /* the longest, as of the last second */
    uint64_t native_events, python_events; /* steps of streamed answers, by who wrote them */
} tw_stats;

/* False if the process has no record, or is not ours to look at. The texts are terminated. */
bool tw_stats_of_process(pid_t pid, tw_stats *stats);

#endif
