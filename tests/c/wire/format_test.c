#include "wire/format.h"

#include "support.h"

TEST(a_frame_is_told_by_its_first_bytes)
{
    assert_int_equal(tw_format_of(SPAN("\x80\x05N.")), TW_FORMAT_PICKLE);
    assert_int_equal(tw_format_of(SPAN("\x92\xa1T\x01")), TW_FORMAT_MSGPACK);
    /* These are cut short, which does not change their kind. */
    assert_int_equal(tw_format_of(SPAN("\x9f\xd7T")), TW_FORMAT_NATIVE);
    assert_int_equal(tw_format_of(SPAN("\xdc\x00\x10\xd7T")), TW_FORMAT_NATIVE);
    assert_int_equal(tw_format_of(SPAN("\xdd\x00\x01\x00\x00\xd7T")), TW_FORMAT_NATIVE);
}

TEST(what_only_resembles_another_kind_is_stock)
{
    const tw_span frames[] = {
        {0},
        SPAN("\x80"),              /* an empty map */
        SPAN("\x90\xd7T"),         /* an empty array, and stray bytes */
        SPAN("\x92\xd4T\x02\x01"), /* a form, which is no header */
        SPAN("\x92\xd7U"),
        SPAN("\xdc\x00\x10\xd7"),
    };
    for (size_t i = 0; i < TW_COUNT(frames); i++)
        assert_int_equal(tw_format_of(frames[i]), TW_FORMAT_MSGPACK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_is_told_by_its_first_bytes),
        cmocka_unit_test(what_only_resembles_another_kind_is_stock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
