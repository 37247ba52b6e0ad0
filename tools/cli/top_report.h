/* The tables that `tokenwire top` prints. */
#ifndef TW_CLI_TOP_REPORT_H
#define TW_CLI_TOP_REPORT_H

#include <jansson.h>

#include "cli/sample.h"

/* A new report, as report.h describes it, of what happened between two samples. */
json_t *top_report(const sample *before, const sample *now);

#endif
