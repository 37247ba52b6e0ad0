/* A router's log, which no traffic can flood: it shows a few lines in each period, and then says
 * how many it has left out. */
#ifndef TW_ROUTER_LOG_H
#define TW_ROUTER_LOG_H

#include "router/host.h"

/* With the host set and the rest zeroed, it is ready. */
typedef struct tw_log {
    tw_host *host;
    uint64_t period_ends, lines;
} tw_log;

void tw_log_line(tw_log *log, tw_severity severity, const char *format, ...) TW_PRINTF(3, 4);

/* Starts a new period, if the last has ended by `now`. */
void tw_log_turn(tw_log *log, uint64_t now);

/* Replaces all but printable ASCII in text that may quote a frame. */
void tw_make_printable(char *text);

#endif
