/* Sticky errors: the first one is kept, so a caller can run straight on and check once. */
#ifndef TW_BASE_ERROR_H
#define TW_BASE_ERROR_H

#include "base/base.h"

/* Records an error unless one is already there. */
TW_COLD void tw_error_set(tw_error *error, tw_status status, size_t offset, const char *format, ...)
    TW_PRINTF(4, 5);

/* The same as an expression that is false, for `return TW_FAIL(...)`. */
#define TW_FAIL(...) (tw_error_set(__VA_ARGS__), false)

#define TW_NO_MEMORY(error) TW_FAIL(error, TW_ERR_MEMORY, 0, "out of memory")

#endif
