/* What the fuzz targets of the library share. `python -m fuzz` seeds and runs them. */
#ifndef TW_FUZZ_SUPPORT_H
#define TW_FUZZ_SUPPORT_H

#include <tokenwire/tokenwire.h>

#include "base/base.h"
#include "target.h"

enum {
    SCHEMA_COUNT = 3,
    MAX_FRAME = 64 << 10, /* so that an input which expands is soon done with */
    NOT_FOR_CORPUS = -1,
};

/* A property that does not hold is a finding, as a crash is. */
#define REQUIRE(condition, detail) ((condition) ? (void)0 : report_finding(#condition, detail))
_Noreturn void report_finding(const char *property, const char *detail);

/* That of messages.py, or one of two releases, as in seeds.py. */
const tw_schema *schema_numbered(size_t number);

/* Reads every value of a message, prints it, and writes it in each format. NULL is fine. */
void exercise(tw_message *message);

/* The same for a frame, which may be refused. */
void exercise_frame(const tw_schema *schema, tw_span frame);

static inline bool is_pickle(tw_span frame)
{
    return frame.size > 1 && frame.data[0] == 0x80;
}

#endif
