/* What every layer shares: byte spans, limits and compiler hints. */
#ifndef TW_BASE_BASE_H
#define TW_BASE_BASE_H

#include <tokenwire/base.h>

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

static inline tw_span tw_span_of(const char *text)
{
    return (tw_span){(const uint8_t *)text, strlen(text)};
}

static inline tw_span tw_span_of_text(tw_text text)
{
    return (tw_span){(const uint8_t *)text.data, text.size};
}

static inline tw_text tw_text_of(tw_span span)
{
    return (tw_text){(const char *)span.data, span.size};
}

static inline bool tw_span_is(tw_span span, const char *text)
{
    return tw_text_is(tw_text_of(span), text);
}

static inline bool tw_span_starts(tw_span span, const char *prefix)
{
    return span.size >= strlen(prefix) && memcmp(span.data, prefix, strlen(prefix)) == 0;
}

/* Whether it is one of the words, which have a space between them. */
bool tw_span_among(tw_span span, const char *words);

/* The arguments of "%.*s" for a name from the input, cut to a length that suits a message. */
#define TW_SHOW(span) (int)((span).size < 100 ? (span).size : 100), (const char *)(span).data

static inline bool tw_span_equal(tw_span a, tw_span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

#define TW_DEFAULT_LIMITS ((tw_limits){.max_frame = (size_t)1 << 31, .max_depth = 256})

/* How many values `size` bytes may stand for once every shared reference is followed. Whoever
 * prints, compares or hashes a value follows them, and forty references can make a trillion. */
static inline uint64_t tw_expansion_limit(size_t size)
{
    return ((uint64_t)1 << 24) + 16 * (uint64_t)size;
}

#endif
