/* This process's counters. They are always kept, and any thread may add to them with tw_count. */
#ifndef TW_EXT_STATS_H
#define TW_EXT_STATS_H

#include "base/clock.h"
#include "base/stats.h"

/* The address never changes once the module is loaded: a file is mapped in its place. */
extern tw_stats *process_stats;

/* `start` is tw_now() from before the work. */
static inline void count_encoded(size_t size, uint64_t start)
{
    tw_counters *counters = &process_stats->counters;
    tw_count(&counters->encode_ns, tw_now() - start);
    tw_count(&counters->encoded, 1);
    tw_count(&counters->encoded_bytes, size);
}

static inline void count_decoded(size_t size, uint64_t start)
{
    tw_counters *counters = &process_stats->counters;
    tw_count(&counters->decode_ns, tw_now() - start);
    tw_count(&counters->decoded, 1);
    tw_count(&counters->decoded_bytes, size);
}

#endif
