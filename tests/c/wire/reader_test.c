#include "wire/reader.h"

#include "support.h"

static tw_token read_whole(tw_span input)
{
    tw_error error = {0};
    tw_reader r = tw_reader_of(input, &error);
    tw_token token = {0};
    assert_true(tw_read(&r, &token) && tw_expect_end(&r));
    return token;
}

TEST(every_encoding_of_an_integer_gives_its_value)
{
    const struct {
        tw_span bytes;
        int64_t value;
    } cases[] = {
        {SPAN("\x7f"), 127},
        {SPAN("\xe0"), -32},
        {SPAN("\xcc\xff"), 255},
        {SPAN("\xcd\x01\x00"), 256},
        {SPAN("\xce\xff\xff\xff\xff"), UINT32_MAX},
        {SPAN("\xcf\0\0\0\0\0\0\0\x01"), 1},
        {SPAN("\xd0\x80"), -128},
        {SPAN("\xd0\x05"), 5},
        {SPAN("\xd1\xff\x00"), -256},
        {SPAN("\xd2\x80\0\0\0"), INT32_MIN},
        {SPAN("\xd3\x80\0\0\0\0\0\0\0"), INT64_MIN},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_token token = read_whole(cases[i].bytes);
        assert_int_equal(token.family, TW_INT);
        assert_int_equal(token.negative, cases[i].value < 0);
        assert_true(token.i == cases[i].value);
    }
    assert_false(read_whole(SPAN("\xcf\xff\xff\xff\xff\xff\xff\xff\xff")).negative);
}

TEST(both_widths_of_float_are_read)
{
    assert_true(read_whole(SPAN("\xca\x3f\xc0\0\0")).real == 1.5);
    assert_true(read_whole(SPAN("\xcb\xbf\xf8\0\0\0\0\0\0")).real == -1.5);
}

TEST(strings_and_extensions_point_into_the_input)
{
    tw_span text = SPAN("\xda\x00\x02hi");
    assert_ptr_equal(read_whole(text).bytes.data, text.data + 3);
    tw_token ext = read_whole(SPAN("\xc7\x02\xffhi"));
    assert_true(ext.ext_type == -1);
    assert_span_equal(ext.bytes, SPAN("hi"));
}

TEST(every_prefix_of_a_value_is_truncated)
{
    tw_span whole = SPAN("\x95\xcd\x01\x00\xcb\0\0\0\0\0\0\0\0\x81\xa1k\xc4\x01x\xd5\x01xy\xc0");
    for (size_t size = 0; size <= whole.size; size++) {
        uint8_t *copy = exact_copy(whole.data, size);
        tw_error error = {0};
        tw_reader r = tw_reader_of((tw_span){copy, size}, &error);
        assert_int_equal(tw_skip(&r, 1), size == whole.size);
        assert_int_equal(error.status, size == whole.size ? TW_OK : TW_ERR_TRUNCATED);
        free(copy);
    }
}

TEST(nested_heads_cannot_claim_the_same_bytes)
{
    tw_error error = {0};
    tw_reader r = tw_reader_of(SPAN("\x96\x96\0\0\0\0\0\0"), &error);
    tw_token token;
    assert_true(tw_read(&r, &token));
    assert_false(tw_read(&r, &token));
    assert_error(error, TW_ERR_TRUNCATED, "cut short");
}

TEST(skipping_needs_no_stack)
{
    enum {
        DEPTH = 1 << 20
    };
    static uint8_t nested[DEPTH + 1];
    memset(nested, TW_MP_FIXARRAY + 1, DEPTH);
    tw_error error = {0};
    tw_reader r = tw_reader_of((tw_span){nested, sizeof nested}, &error);
    assert_true(tw_skip(&r, 1) && tw_expect_end(&r));
}

TEST(the_first_error_is_kept_with_its_offset)
{
    tw_error error = {0};
    tw_reader r = tw_reader_of(SPAN("\x01\xc3\xc1"), &error);
    uint64_t value;
    assert_true(tw_expect_uint(&r, 1, "a count", &value));
    assert_false(tw_expect_uint(&r, 1, "a count", &value));
    assert_false(tw_skip(&r, 1));
    assert_error(error, TW_ERR_MALFORMED, "a count must be an integer, not a boolean");
    assert_int_equal(error.offset, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_encoding_of_an_integer_gives_its_value),
        cmocka_unit_test(both_widths_of_float_are_read),
        cmocka_unit_test(strings_and_extensions_point_into_the_input),
        cmocka_unit_test(every_prefix_of_a_value_is_truncated),
        cmocka_unit_test(nested_heads_cannot_claim_the_same_bytes),
        cmocka_unit_test(skipping_needs_no_stack),
        cmocka_unit_test(the_first_error_is_kept_with_its_offset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
