#include "base/block.h"

#include <pthread.h>

#include "support.h"

#define LARGE ((size_t)1 << 20)

TEST(a_block_is_used_again_once_its_last_holder_has_released_it)
{
    tw_block *first = tw_block_new(LARGE);
    tw_block_release(tw_block_hold(first));
    tw_block *second = tw_block_new(LARGE);
    assert_ptr_not_equal(second, first);
    tw_block_release(first);
    tw_block *small = tw_block_new(LARGE / 4), *similar = tw_block_new(LARGE + 100);
    assert_ptr_not_equal(small, first);
    assert_ptr_equal(similar, first);

    tw_block_release(small);
    tw_block_release(similar);
    assert_true(tw_blocks_trim(UINT64_MAX));
    tw_block_release(second);
    assert_true(tw_blocks_trim(0));
    assert_false(tw_blocks_trim(UINT64_MAX));
}

/* Returns its argument, or NULL if another thread has written to one of its blocks. */
static void *fill_blocks(void *argument)
{
    uint64_t seed = *(uint64_t *)argument;
    for (int i = 0; i < 2000; i++) {
        const size_t size = 1 + next_random(&seed) % (LARGE / 4);
        tw_block *block = tw_block_new(size);
        volatile uint8_t *bytes = tw_block_bytes(block);
        bytes[0] = bytes[size - 1] = (uint8_t)seed;
        (void)tw_blocks_trim(i % 16 ? 0 : UINT64_MAX);
        if (bytes[0] != (uint8_t)seed)
            argument = NULL;
        tw_block_release(block);
    }
    return argument;
}

TEST(threads_never_get_the_same_block_and_lose_none)
{
    pthread_t threads[4];
    uint64_t seeds[] = {1, 2, 3, 4};
    for (size_t i = 0; i < TW_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, fill_blocks, &seeds[i]), 0);
    for (size_t i = 0; i < TW_COUNT(threads); i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
    assert_false(tw_blocks_trim(UINT64_MAX));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_block_is_used_again_once_its_last_holder_has_released_it),
        cmocka_unit_test(threads_never_get_the_same_block_and_lose_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
