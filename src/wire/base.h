/* What every layer shares: byte spans, limits and compiler hints. */
#ifndef TW_WIRE_BASE_H
#define TW_WIRE_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "buffers travel as little-endian bytes");
_Static_assert(sizeof(size_t) == 8, "sums of 32-bit lengths must not overflow a size_t");

#define TW_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TW_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define TW_INLINE static inline __attribute__((always_inline))
#define TW_NOINLINE __attribute__((noinline))
/* For a rare path. Not the `cold` attribute: with it GCC 12 decides that most of the encoder is
 * cold too, and optimizes it for size. */
#define TW_COLD __attribute__((noinline))
#define TW_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define TW_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Bytes that someone else owns. Text in a span has no terminator. */
typedef struct tw_span {
    const uint8_t *data;
    size_t size;
} tw_span;

static inline tw_span tw_span_of(const char *text)
{
    return (tw_span){(const uint8_t *)text, strlen(text)};
}

static inline bool tw_span_equal(tw_span a, tw_span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

typedef struct tw_limits {
    size_t max_frame;   /* bytes */
    unsigned max_depth; /* containers within containers */
} tw_limits;

#define TW_DEFAULT_LIMITS ((tw_limits){.max_frame = (size_t)1 << 31, .max_depth = 256})

/* How many values `size` bytes may stand for once every shared reference is followed. Whoever
 * prints, compares or hashes a value follows them, and forty references can make a trillion. */
static inline uint64_t tw_expansion_limit(size_t size)
{
    return ((uint64_t)1 << 24) + 16 * (uint64_t)size;
}

#endif
