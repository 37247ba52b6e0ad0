#include "stream/json_text.h"

#include <inttypes.h>
#include <stdio.h>

#include "support.h"

static void assert_escaped(tw_span text, tw_span expected)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(PTRDIFF_MAX, &error);
    tw_write_escaped(&w, text);
    assert_true(tw_writer_finish(&w));
    assert_span_equal(tw_written(&w), expected);
    free(w.start);
}

TEST(each_byte_has_the_shortest_escape_that_json_requires)
{
    static const char *const escapes[UINT8_MAX + 1] = {
        "\\u0000", "\\u0001", "\\u0002", "\\u0003", "\\u0004",      "\\u0005",       "\\u0006",
        "\\u0007", "\\b",     "\\t",     "\\n",     "\\u000b",      "\\f",           "\\r",
        "\\u000e", "\\u000f", "\\u0010", "\\u0011", "\\u0012",      "\\u0013",       "\\u0014",
        "\\u0015", "\\u0016", "\\u0017", "\\u0018", "\\u0019",      "\\u001a",       "\\u001b",
        "\\u001c", "\\u001d", "\\u001e", "\\u001f", ['"'] = "\\\"", ['\\'] = "\\\\",
    };
    for (size_t i = 0; i < TW_COUNT(escapes); i++) {
        const tw_span byte = {&(uint8_t){(uint8_t)i}, 1};
        assert_escaped(byte, escapes[i] ? tw_span_of(escapes[i]) : byte);
    }
}

TEST(text_keeps_its_order_and_its_other_characters)
{
    assert_escaped(SPAN(""), SPAN(""));
    assert_escaped(SPAN("a\0\"é/\u2028\\n😀\n"), SPAN("a\\u0000\\\"é/\u2028\\\\n😀\\n"));
}

TEST(text_may_grow_sixfold)
{
    static const uint8_t zeros[1000];
    static uint8_t expected[6 * sizeof zeros];
    for (size_t i = 0; i < sizeof expected; i++)
        expected[i] = (uint8_t)"\\u0000"[i % 6];
    assert_escaped((tw_span){zeros, sizeof zeros}, (tw_span){expected, sizeof expected});
}

TEST(a_number_is_written_as_printf_writes_it)
{
    const int64_t values[] = {0, 9, 10, -1, -10, UINT32_MAX, INT64_MAX, INT64_MIN + 1, INT64_MIN};
    for (size_t i = 0; i < TW_COUNT(values); i++) {
        char expected[32];
        (void)snprintf(expected, sizeof expected, "%" PRId64, values[i]);
        tw_error error = {0};
        tw_writer w = tw_writer_on_heap(PTRDIFF_MAX, &error);
        tw_write_decimal(&w, values[i]);
        assert_span_equal(tw_written(&w), tw_span_of(expected));
        free(w.start);
    }
}

TEST(numbers_go_on_from_those_that_are_written)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(PTRDIFF_MAX, &error);
    tw_write_decimals(&w, NULL, 0);
    tw_write_decimals(&w, (int64_t[]){1, -20}, 2);
    tw_write_decimals(&w, NULL, 0);
    tw_write_decimals(&w, (int64_t[]){300}, 1);
    assert_span_equal(tw_written(&w), SPAN("1,-20,300"));
    free(w.start);
}

TEST(text_over_the_limit_fails_the_writer)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(10, &error);
    tw_write_escaped(&w, SPAN("\1\2\3\4\5\6\7"));
    assert_false(tw_writer_finish(&w));
    assert_int_equal(error.status, TW_ERR_LIMIT);
    free(w.start);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_byte_has_the_shortest_escape_that_json_requires),
        cmocka_unit_test(text_keeps_its_order_and_its_other_characters),
        cmocka_unit_test(text_may_grow_sixfold),
        cmocka_unit_test(a_number_is_written_as_printf_writes_it),
        cmocka_unit_test(numbers_go_on_from_those_that_are_written),
        cmocka_unit_test(text_over_the_limit_fails_the_writer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
