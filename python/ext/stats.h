/* This process's counters. They are always kept, and any thread may add to them with tw_count. */
#ifndef TW_EXT_STATS_H
#define TW_EXT_STATS_H

#include "base/stats.h"

/* The address never changes once the module is loaded: a file is mapped in its place. */
extern tw_stats *process_stats;

#endif
