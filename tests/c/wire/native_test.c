#include "wire/native.h"

#include "support.h"

TEST(a_header_carries_its_fingerprint_and_flags_under_any_array_head)
{
    const size_t counts[] = {1, 100, 70000};
    for (size_t i = 0; i < TW_COUNT(counts); i++) {
        tw_error error = {0};
        tw_writer w = tw_writer_on_heap(1 << 20, &error);
        tw_write_header(&w, 0xabcdef012345, counts[i]);
        for (size_t n = 0; n < counts[i]; n++)
            tw_write_nil(&w);
        tw_set_frame_flags(&w, TW_FLAG_POOLED);

        tw_reader r = tw_reader_of(written(&w), &error);
        tw_token token;
        tw_form_head head = {0};
        assert_true(tw_read_head(&r, &token, &head));
        assert_int_equal(head.form, TW_FORM_MESSAGE);
        assert_int_equal(head.fingerprint, 0xabcdef012345);
        assert_int_equal(head.flags, TW_FLAG_POOLED);
        assert_int_equal(head.count, counts[i]);
        free(w.start);
    }
}

TEST(an_array_that_opens_with_another_extension_is_no_form)
{
    tw_error error = {0};
    tw_reader r = tw_reader_of(SPAN("\x91\xd4\x01\x02"), &error);
    tw_token token;
    tw_form_head head;
    assert_true(tw_peek_head(&r, &token, &head));
    assert_int_equal(head.form, TW_FORM_NONE);
    assert_int_equal(tw_reader_offset(&r), 0);
}

TEST(a_bad_form_is_refused)
{
    const struct {
        tw_span bytes;
        tw_status status;
        const char *words;
    } cases[] = {
        {SPAN("\x91\xd4T\x00"), TW_ERR_UNSUPPORTED, "unknown form 0"},
        {SPAN("\x91\xd4T\x11"), TW_ERR_UNSUPPORTED, "unknown form 17"},
        {SPAN("\x91\xd4T\x01"), TW_ERR_MALFORMED, "cannot have 0 items"},
        {SPAN("\x91\xd4T"), TW_ERR_TRUNCATED, "cut short"},
        {SPAN("\x92\xd7T\x02\0\0\0\0\0\0\0\xc0"), TW_ERR_UNSUPPORTED, "format version 2"},
        {SPAN("\x93\xd7T\x01\0\0\0\0\0\0\0\xc0\xc0"), TW_ERR_MALFORMED, "cannot have 2 items"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_error error = {0};
        tw_reader r = tw_reader_of(cases[i].bytes, &error);
        tw_token token;
        tw_form_head head;
        assert_false(tw_read_head(&r, &token, &head));
        assert_error(error, cases[i].status, cases[i].words);
    }
}

TEST(shares_are_inserted_around_values_that_are_already_written)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(1000, &error);
    tw_write_header(&w, 0, 1);
    size_t outer = tw_writer_size(&w);
    tw_write_raw(&w, SPAN("\x92\x07\x91\x08"));
    tw_insert_shares(&w, (tw_share[]){{outer + 2, .id = 1}, {outer, .id = 2}}, 2);

    assert_span_equal(written(&w), SPAN("\x92\xd7T\x01\x01\0\0\0\0\0\0"
                                        "\x93\xd4T\x0d\xce\0\0\0\x02\x92\x07"
                                        "\x93\xd4T\x0d\xce\0\0\0\x01\x91\x08"));
    free(w.start);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_header_carries_its_fingerprint_and_flags_under_any_array_head),
        cmocka_unit_test(an_array_that_opens_with_another_extension_is_no_form),
        cmocka_unit_test(a_bad_form_is_refused),
        cmocka_unit_test(shares_are_inserted_around_values_that_are_already_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
