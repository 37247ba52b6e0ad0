/* What a process or a router counts. In this order they open a TOKENWIRE_STATS file. */
#ifndef TW_BASE_COUNTERS_H
#define TW_BASE_COUNTERS_H

#include <stdint.h>

/* A router's frames count as encoded when sent and as decoded when received, and the time that it
 * takes as decoding. */
typedef struct tw_counters {
    uint64_t encoded, encoded_bytes, encode_ns;
    uint64_t decoded, decoded_bytes, decode_ns;
    uint64_t pickles;
    uint64_t dropped;  /* frames that could not be read, split or delivered */
    uint64_t failed;   /* requests and control calls that were ended by a notice */
    uint64_t unrouted; /* requests, rows and replies that had nowhere to go */
} tw_counters;

#endif
