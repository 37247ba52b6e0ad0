/* What a process or a router counts. tokenwire/_stats.py has the same layout. */
#ifndef TW_BASE_COUNTERS_H
#define TW_BASE_COUNTERS_H

#include <stdint.h>

/* Why a frame was dropped or a request failed. */
typedef enum tw_cause {
    TW_CAUSE_ENCODE,
    TW_CAUSE_DECODE,   /* it could not be read or split */
    TW_CAUSE_DELIVERY, /* it had no peer, or its peer did not take it */
    TW_CAUSE_COUNT,
} tw_cause;

/* A router's frames count as encoded when sent and as decoded when received, and all the time that
 * it runs as decoding. The times are those that a thread has spent on a processor. */
typedef struct tw_counters {
    uint64_t encoded, encoded_bytes, encode_ns;
    uint64_t decoded, decoded_bytes, decode_ns;
    uint64_t pickles;
    uint64_t unrouted;                /* requests, rows and replies that had nowhere to go */
    uint64_t linked;                  /* frames that were sent by the link, and not by ZeroMQ */
    uint64_t pooled_bytes;            /* of buffers that were sent by the pool */
    uint64_t dropped[TW_CAUSE_COUNT]; /* frames */
    uint64_t failed[TW_CAUSE_COUNT];  /* requests and control calls that a notice ended */
} tw_counters;

static inline uint64_t tw_total(const uint64_t by_cause[TW_CAUSE_COUNT])
{
    return by_cause[TW_CAUSE_ENCODE] + by_cause[TW_CAUSE_DECODE] + by_cause[TW_CAUSE_DELIVERY];
}

/* For a counter that several threads add to. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes it */
static inline void tw_count(uint64_t *counter, uint64_t amount)
{
    (void)__atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

#endif
