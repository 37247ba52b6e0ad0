/* Times tokenwire and msgpack-c by turns, on the same work. */
#ifndef TW_BENCH_ROUNDS_H
#define TW_BENCH_ROUNDS_H

#include <stdbool.h>
#include <stdio.h>
#include <time.h>

enum {
    ROUNDS = 41,
    PASSES = 20, /* over all the messages, in a round */
};

/* Handles the message `index` of a workload. False if that failed. */
typedef bool contender(void *workload, size_t index);

static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return 1e9 * (double)time.tv_sec + (double)time.tv_nsec;
}

/* Negative on a failure. */
static inline double time_round(contender *run, void *workload, size_t count)
{
    double start = now();
    for (size_t i = 0; i < PASSES * count; i++) {
        if (!run(workload, i % count))
            return -1;
    }
    return (now() - start) / (double)(PASSES * count);
}

/* Prints a line for each round: nanoseconds per message for tokenwire, then for msgpack-c. */
static inline bool print_rounds(contender *ours, contender *theirs, void *workload, size_t count)
{
    for (int round = 0; round < ROUNDS; round++) {
        double our_time = time_round(ours, workload, count);
        double their_time = time_round(theirs, workload, count);
        if (our_time < 0 || their_time < 0)
            return false;
        printf("%.1f %.1f\n", our_time, their_time);
    }
    return true;
}

#endif
