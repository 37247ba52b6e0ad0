#include "base/bulk_copy.h"

#include "support.h"

TEST(it_copies_as_memcpy_does_at_any_address_and_size)
{
    uint8_t from[400], got[400], expected[400];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(next_random(&seed) | 1);
    for (size_t at = 0; at <= 64; at++) {
        for (size_t size = 0; size <= 300; size++) {
            const size_t start = next_random(&seed) % 64;
            memset(got, 0, sizeof got);
            memset(expected, 0, sizeof expected);
            tw_bulk_copy(got + at, from + start, size, SIZE_MAX);
            memcpy(expected + at, from + start, size);
            assert_memory_equal(got, expected, sizeof got);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_copies_as_memcpy_does_at_any_address_and_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
