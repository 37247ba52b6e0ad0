/* A log that no traffic can flood. It shows at most 20 lines in each period of 10 seconds, and then
 * says how many it has left out. The routers use it, and so does the Python plugin. */
#ifndef TW_ROUTER_LOG_H
#define TW_ROUTER_LOG_H

#include "router/host.h"

/* It is ready once `host` is set and the rest is zeroed. Only the host's `log` is called. */
typedef struct tw_log {
    tw_host *host;
    uint64_t period_ends, lines;
} tw_log;

/* Gives the line to the host, made printable, unless this period has had its share of lines. */
void tw_log_line(tw_log *log, tw_severity severity, const char *format, ...) TW_PRINTF(3, 4);

/* Starts a new period if the last one has ended by `now`, which is in nanoseconds. */
void tw_log_turn(tw_log *log, uint64_t now);

#endif
