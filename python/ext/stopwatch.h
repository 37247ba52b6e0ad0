/* The processor time that a thread spends on frames, measured for less than a frame costs.
 *
 * The thread's own clock is exact, but it is a system call, which costs more than a small frame
 * does. The wall clock is cheap, but it runs on while another thread has the processor. So:
 *
 * - A short frame is timed by the wall clock, since it has no room for another thread's turn.
 *   After a very quick one, some frames pass untimed, and each is taken to cost the same.
 * - A long frame is timed by the thread's clock. That clock has to be read beforehand, so it is
 *   read for frames that are known to be large, and for some time after any long frame.
 * - A frame that is long against expectation has most likely been interrupted. It is taken to cost
 *   what the last short one did, so that waiting is never counted as work. */
#ifndef TW_EXT_STOPWATCH_H
#define TW_EXT_STOPWATCH_H

#include <stdbool.h>

#include "base/clock.h"

enum {
    QUICK_NS = 4000,
    LONG_NS = 50000,   /* a hundred times what the thread's clock costs */
    STRIDE = 31,       /* a prime, so that no shorter cycle of messages hides from it */
    MOST_EXACT = 1000, /* frames for which one long frame has the thread's clock read */
};

typedef struct stopwatch {
    uint64_t usual_ns; /* of the last short frame that was timed */
    uint64_t untimed_left, exact_left;
} stopwatch;

/* The first frame is long, since its types are compiled on the way. */
#define NEW_STOPWATCH {.exact_left = 1}

/* The clocks at the start of a frame. One that was not read is 0. */
typedef struct lap {
    uint64_t thread, wall;
} lap;

static inline lap start_timing(stopwatch *watch, bool is_large)
{
    lap start = {0};
    if (is_large || watch->exact_left > 0) {
        watch->exact_left -= watch->exact_left > 0;
        start.thread = tw_thread_time();
    } else if (watch->untimed_left > 0) {
        watch->untimed_left--;
        return start;
    }
    start.wall = tw_now();
    return start;
}

/* The nanoseconds to count for the frame. */
static inline uint64_t stop_timing(stopwatch *watch, lap start)
{
    if (!start.wall)
        return watch->usual_ns;
    const uint64_t took = tw_now() - start.wall;
    watch->untimed_left = took < QUICK_NS ? STRIDE - 1 : 0;
    if (took < LONG_NS)
        return watch->usual_ns = took;

    /* Each LONG_NS pays for one reading, which keeps their cost near a hundredth of the time. */
    const uint64_t paid_for = watch->exact_left + took / LONG_NS;
    watch->exact_left = paid_for < MOST_EXACT ? paid_for : MOST_EXACT;
    if (!start.thread)
        return watch->usual_ns;
    const uint64_t ran = tw_thread_time() - start.thread;
    return ran < took ? ran : took;
}

#endif
