/* Sticky errors: the first one is kept, so a caller can run straight on and check once. */
#ifndef TW_WIRE_ERROR_H
#define TW_WIRE_ERROR_H

#include "wire/base.h"

typedef enum tw_status {
    TW_OK,
    TW_ERR_TRUNCATED,   /* the input ends inside a value */
    TW_ERR_MALFORMED,   /* the bytes break their format */
    TW_ERR_UNSUPPORTED, /* well formed, but of a version or kind that we do not read */
    TW_ERR_LIMIT,       /* too large, too deep or too repetitive */
    TW_ERR_MEMORY,
    TW_ERR_SYSTEM, /* the operating system refused */
} tw_status;

typedef struct tw_error {
    tw_status status;
    size_t offset; /* in the input, where there is one */
    char message[200];
} tw_error;

/* Cheaper than zeroing the message, which matters once per frame. */
static inline void tw_error_clear(tw_error *error)
{
    error->status = TW_OK;
    error->offset = 0;
    error->message[0] = '\0';
}

/* Records an error unless one is already there. */
TW_COLD void tw_error_set(tw_error *error, tw_status status, size_t offset, const char *format, ...)
    TW_PRINTF(4, 5);

/* The same as an expression that is false, for `return TW_FAIL(...)`. */
#define TW_FAIL(...) (tw_error_set(__VA_ARGS__), false)

#endif
