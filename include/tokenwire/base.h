/* What the whole library shares: its version, byte spans, limits and errors. */
#ifndef TOKENWIRE_BASE_H
#define TOKENWIRE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TW_VERSION "0.3.0"

#ifdef __cplusplus
#define TW_API extern "C" __attribute__((visibility("default")))
#else
#define TW_API __attribute__((visibility("default")))
#endif

/* The TW_VERSION of the library that is running. The string is static. */
TW_API const char *tw_version(void);

/* Bytes that someone else owns. Text in a span has no terminator. */
typedef struct tw_span {
    const uint8_t *data;
    size_t size;
} tw_span;

/* UTF-8 that someone else owns. It has no terminator: print it with "%.*s". */
typedef struct tw_text {
    const char *data;
    size_t size;
} tw_text;

static inline bool tw_text_is(tw_text text, const char *string)
{
    return text.size == strlen(string) && (!text.size || memcmp(text.data, string, text.size) == 0);
}

typedef struct tw_limits {
    size_t max_frame;   /* bytes */
    unsigned max_depth; /* containers within containers */
} tw_limits;

/* A later version may add statuses. */
typedef enum tw_status {
    TW_OK,
    TW_ERR_TRUNCATED,   /* the input ends inside a value */
    TW_ERR_MALFORMED,   /* the bytes break their format */
    TW_ERR_UNSUPPORTED, /* well formed, but of a version or kind that we do not read */
    TW_ERR_LIMIT,       /* too large, too deep or too repetitive */
    TW_ERR_MEMORY,
    TW_ERR_SYSTEM,      /* the operating system or ZeroMQ refused */
    TW_ERR_TYPE,        /* a value is not of the type that was declared or asked for */
    TW_ERR_SCHEMA,      /* the schema has no such type or field, or has another layout */
    TW_ERR_ARGUMENT,    /* a call was given something that it cannot use */
    TW_ERR_TIMEOUT,     /* a channel was not ready in time */
    TW_ERR_INTERRUPTED, /* a signal arrived while a channel waited */
} tw_status;

/* Errors are sticky. Start with a zeroed one. The first failure fills it in, and a function that
 * is given a failed one does nothing and fails too, even if its other arguments are the NULLs of
 * earlier failures. So a run of calls needs one check, at its end. */
typedef struct tw_error {
    tw_status status;
    size_t offset;     /* in the input, where there is one */
    char message[400]; /* "Type.field[3]: what is wrong (at byte 17)"; terminated */
} tw_error;

/* Makes an error usable again. */
static inline void tw_error_clear(tw_error *error)
{
    error->status = TW_OK;
    error->offset = 0;
    error->message[0] = '\0';
}

/* Frees the bytes or the string that a function of this library returned. NULL is fine. */
TW_API void tw_free(void *memory);

#endif
