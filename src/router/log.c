#include "router/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/utf8.h"

enum {
    MAX_LINE = 1400,
    LINES_IN_A_PERIOD = 20,
    PERIOD_MS = 10 * 1000,
};

void tw_log_turn(tw_log *log, uint64_t now)
{
    if (now < log->period_ends)
        return;
    if (log->lines > LINES_IN_A_PERIOD) {
        char line[MAX_LINE];
        (void)snprintf(line, sizeof line, "%" PRIu64 " more lines were left out of the log",
                       log->lines - LINES_IN_A_PERIOD);
        log->host->log(log->host, TW_SEVERITY_ERROR, line);
    }
    log->period_ends = now + PERIOD_MS * TW_MS;
    log->lines = 0;
}

void tw_log_line(tw_log *log, tw_severity severity, const char *format, ...)
{
    if (++log->lines > LINES_IN_A_PERIOD)
        return;
    char line[MAX_LINE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    tw_make_printable(line);
    log->host->log(log->host, severity, line);
}
