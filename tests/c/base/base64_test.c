#include "base/base64.h"

#include "support.h"

TEST(the_end_is_padded)
{
    uint8_t text[8];
    tw_base64_write(text, SPAN("\xff\xfe\xfdz"));
    assert_memory_equal(text, "//79eg==", sizeof text);
    tw_base64_write(text, SPAN("token"));
    assert_memory_equal(text, "dG9rZW4=", sizeof text);
}

/* A long input is written in another way than a short one. Every remainder of its size is tried. */
TEST(a_long_input_gives_the_text_of_its_groups)
{
    uint64_t seed = 1;
    for (size_t size = 100000; size < 100024; size++) {
        uint8_t *bytes = malloc(size), *text = malloc(tw_base64_size(size));
        if (!bytes || !text)
            abort();
        for (size_t i = 0; i < size; i++)
            bytes[i] = (uint8_t)next_random(&seed);

        tw_base64_write(text, (tw_span){bytes, size});

        for (size_t at = 0; at < size; at += 3) {
            uint8_t group[4];
            tw_base64_write(group, (tw_span){bytes + at, size - at < 3 ? size - at : 3});
            assert_memory_equal(text + tw_base64_size(at), group, sizeof group);
        }
        free(bytes);
        free(text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_end_is_padded),
        cmocka_unit_test(a_long_input_gives_the_text_of_its_groups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
