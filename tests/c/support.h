/* What the C tests share. */
#ifndef TW_TESTS_SUPPORT_H
#define TW_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "wire/writer.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* The bytes of a string literal, without its terminator. */
#define SPAN(literal) ((tw_span){(const uint8_t *)(literal), sizeof(literal) - 1})

#define assert_span_equal(actual, expected)                                                        \
    do {                                                                                           \
        tw_span actual_ = (actual), expected_ = (expected);                                        \
        assert_int_equal(actual_.size, expected_.size);                                            \
        assert_true(tw_span_equal(actual_, expected_));                                            \
    } while (0)

#define assert_error(error, expected_status, words)                                                \
    do {                                                                                           \
        assert_int_equal((error).status, expected_status);                                         \
        if (!strstr((error).message, words))                                                       \
            fail_msg("\"%s\" does not say \"%s\"", (error).message, words);                        \
    } while (0)

static inline tw_span written(const tw_writer *w)
{
    return (tw_span){w->start, tw_writer_size(w)};
}

/* A heap copy of exactly this size, so that a sanitizer sees any read past its end. */
static inline uint8_t *exact_copy(const uint8_t *data, size_t size)
{
    uint8_t *copy = malloc(size ? size : 1);
    if (!copy)
        abort();
    return memcpy(copy, data, size);
}

/* xorshift64: the same numbers in every run. */
static inline uint64_t next_random(uint64_t *seed)
{
    *seed ^= *seed << 13;
    *seed ^= *seed >> 7;
    return *seed ^= *seed << 17;
}

#endif
