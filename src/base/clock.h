/* Time, for deadlines and for the counters. */
#ifndef TW_BASE_CLOCK_H
#define TW_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define TW_MS ((uint64_t)1000 * 1000)

static inline uint64_t tw_read_clock(clockid_t clock)
{
    struct timespec now;
    (void)clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 * TW_MS + (uint64_t)now.tv_nsec;
}

/* Nanoseconds on a clock that never goes back. */
static inline uint64_t tw_now(void)
{
    return tw_read_clock(CLOCK_MONOTONIC);
}

/* The same clock, up to a few milliseconds behind, at a fraction of the cost. */
static inline uint64_t tw_roughly_now(void)
{
    return tw_read_clock(CLOCK_MONOTONIC_COARSE);
}

/* The nanoseconds for which this thread has run on a processor. Unlike the other clocks, this one
 * costs a system call. */
static inline uint64_t tw_thread_time(void)
{
    return tw_read_clock(CLOCK_THREAD_CPUTIME_ID);
}

/* What is left of `timeout` milliseconds from `start`. A negative one is for ever, and stays. */
static inline int tw_time_left(uint64_t start, int timeout)
{
    const uint64_t passed = (tw_now() - start) / TW_MS;
    return timeout < 0 ? -1 : passed < (uint64_t)timeout ? timeout - (int)passed : 0;
}

/* A signal may cut it short. */
static inline void tw_sleep(uint64_t nanoseconds)
{
    const uint64_t second = 1000 * TW_MS;
    (void)nanosleep(
        &(struct timespec){(time_t)(nanoseconds / second), (long)(nanoseconds % second)}, NULL);
}

#endif
