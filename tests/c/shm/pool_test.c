#include "shm/pool.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/handover.h"
#include "shm/memory.h"
#include "shm/slots.h"

#define UNIT ((size_t)64 * 1024)

static int with_pool(void **state)
{
    *state = tw_pool_create(UNIT, &(tw_error){0});
    return *state == NULL;
}

static int without_pool(void **state)
{
    tw_pool_destroy(*state);
    return 0;
}

/* For a pool with room for one. */
static bool is_free(tw_pool *pool)
{
    tw_slot_file slot;
    const bool found = tw_pool_reserve(pool, UNIT, &slot) != NULL;
    if (found)
        tw_slot_close(&slot);
    return found;
}

TEST(a_file_is_taken_while_it_is_mapped_or_on_its_way)
{
    int ends[2], fd;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    tw_slot_file slot = filled_slot(*state, UNIT, 7);
    assert_true(tw_hand_over(ends[0], &slot.ref, sizeof slot.ref, slot.fd));
    tw_slot_close(&slot);
    assert_false(is_free(*state));

    assert_int_equal(tw_take_over(ends[1], &slot.ref, sizeof slot.ref, &fd), TW_HANDED);
    tw_finish_taking(ends[1]);
    assert_true(tw_slot_open(&slot, slot.ref, fd));
    tw_close(&slot.fd);
    assert_int_equal(slot.data[UNIT - 1], 7);
    assert_false(is_free(*state));
    tw_slot_close(&slot);
    assert_true(is_free(*state));

    slot = filled_slot(*state, UNIT, 8);
    assert_true(tw_hand_over(ends[0], &slot.ref, sizeof slot.ref, slot.fd));
    tw_slot_close(&slot);
    tw_close(&ends[1]);
    assert_true(is_free(*state));
    tw_close(&ends[0]);
}

TEST(a_file_is_taken_until_a_forked_child_that_has_it_is_gone)
{
    tw_slot_file slot = filled_slot(*state, UNIT, 7);
    tw_close(&slot.fd);
    const pid_t child = fork();
    if (child == 0)
        _exit(pause());
    tw_slot_close(&slot);
    const bool was_free = is_free(*state);
    assert_true(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    assert_false(was_free);
    assert_true(is_free(*state));
}

TEST(readers_see_only_their_own_writes_and_cannot_change_the_file)
{
    tw_slot_file first = filled_slot(*state, UNIT, 7), second;
    assert_true(tw_slot_open(&second, first.ref, dup(first.fd)));
    first.data[0] = 1;
    assert_int_equal(second.data[0], 7);
    assert_int_equal(pwrite(first.fd, "x", 1, 0), -1);
    assert_ptr_equal(mmap(NULL, UNIT, PROT_WRITE, MAP_SHARED, first.fd, 0), MAP_FAILED);
    tw_slot_close(&first);
    tw_slot_close(&second);
}

TEST(a_file_shows_nothing_of_its_earlier_slots)
{
    tw_slot_file slot = filled_slot(*state, UNIT, 7);
    tw_slot_close(&slot);
    slot = filled_slot(*state, UNIT - 100, 8);
    static uint8_t file[UNIT], expected[UNIT];
    memset(expected, 8, UNIT - 100);
    assert_int_equal(pread(slot.fd, file, UNIT, 0), UNIT);
    assert_memory_equal(file, expected, UNIT);
    tw_slot_close(&slot);
}

TEST(small_slots_leave_half_of_the_pool_to_large_ones)
{
    const size_t capacity = 300 * UNIT;
    tw_pool *pool = tw_pool_create(capacity, &(tw_error){0});
    tw_slot_file small[300], large;
    size_t count = 0;
    for (; tw_pool_reserve(pool, UNIT, &small[count]); count++)
        tw_close(&small[count].fd);
    assert_in_range(count, 1, TW_COUNT(small) / 2);
    assert_non_null(tw_pool_reserve(pool, 128 * UNIT, &large));
    tw_slot_close(&large);
    while (count > 0)
        tw_slot_close(&small[--count]);
    tw_pool_destroy(pool);
}

TEST(what_a_full_pool_spills_is_used_again_and_given_back)
{
    tw_slot_file kept = filled_slot(*state, UNIT, 1), spilled;
    void *room = tw_pool_spill(*state, 3 * UNIT, &spilled);
    assert_non_null(room);
    assert_true(tw_is_spilled(spilled.ref) && !tw_is_spilled(kept.ref));
    assert_int_equal(tw_pool_held(*state), UNIT);
    tw_slot_close(&spilled);
    assert_false(is_free(*state));
    assert_ptr_equal(tw_pool_spill(*state, 3 * UNIT, &spilled), room);
    tw_slot_close(&spilled);

    for (size_t size = 4 * UNIT; size < 40 * UNIT; size *= 2) { /* each replaces the last */
        assert_non_null(tw_pool_spill(*state, size, &spilled));
        tw_slot_close(&spilled);
    }
    tw_slot_close(&kept);
    assert_true(tw_pool_trim(*state, UINT64_MAX) && tw_pool_trim(*state, UINT64_MAX));
    assert_true(tw_pool_is_empty(*state));
}

TEST(only_free_files_are_given_back_and_slots_outlive_the_pool)
{
    tw_pool *pool = tw_pool_create(100 * UNIT, &(tw_error){0});
    tw_slot_file kept = filled_slot(pool, UNIT, 1), dropped = filled_slot(pool, 3 * UNIT, 2);
    tw_slot_close(&dropped);
    assert_false(tw_pool_trim(pool, 0));
    assert_true(tw_pool_trim(pool, UINT64_MAX));
    assert_false(tw_pool_trim(pool, UINT64_MAX));
    assert_int_equal(tw_pool_held(pool), UNIT);
    tw_pool_destroy(pool);
    assert_int_equal(kept.data[UNIT - 1], 1);
    tw_slot_close(&kept);
}

TEST(slots_of_any_sizes_never_share_bytes_or_pass_the_capacity)
{
    tw_pool *pool = tw_pool_create(40 * UNIT, &(tw_error){0});
    tw_slot_file slots[16] = {0};
    size_t lent = 0;
    for (uint64_t seed = 1, i = 0; i < 1000; i++) {
        const size_t at = next_random(&seed) % TW_COUNT(slots);
        if (slots[at].data) {
            assert_true(slots[at].data[0] == at && slots[at].data[slots[at].ref.size - 1] == at);
            tw_slot_close(&slots[at]);
        }
        const size_t size = 1 + next_random(&seed) % (6 * UNIT);
        uint8_t *room = tw_pool_reserve(pool, size, &slots[at]);
        if (room)
            room[0] = room[size - 1] = (uint8_t)at;
        lent += room != NULL;
        assert_true(tw_pool_held(pool) <= 40 * UNIT);
    }
    assert_in_range(lent, 500, 999);
    for (size_t i = 0; i < TW_COUNT(slots); i++) {
        if (slots[i].data)
            tw_slot_close(&slots[i]);
    }
    tw_pool_destroy(pool);
}

TEST(a_slot_must_be_sealed_shared_memory_of_its_size)
{
    int unsealed = memfd_create("test", 0), pipe_ends[2] = {-1, -1};
    assert_true(ftruncate(unsealed, UNIT) == 0 && pipe(pipe_ends) == 0);
    const int files[] = {unsealed, pipe_ends[0], pipe_ends[1], open("/dev/zero", O_RDWR),
                         tw_memory_create("test", UNIT - 1)};
    for (size_t i = 0; i < TW_COUNT(files); i++) {
        tw_slot_file slot;
        assert_false(tw_slot_open(&slot, (tw_slot_ref){1, UNIT}, files[i]));
        assert_int_equal(fcntl(files[i], F_GETFD), -1);
    }
}

TEST(inlining_gives_the_frame_that_has_no_slots_or_names_the_one_that_is_missing)
{
    tw_pool *pool = tw_pool_create(10 * UNIT, &(tw_error){0});
    tw_slot_file files[] = {filled_slot(pool, 5, 1), filled_slot(pool, UNIT - 1, 2)};
    const tw_slots slots = {files, 2};
    const tw_span pooled = frame_of_slots(slots, true), plain = frame_of_slots(slots, false);
    tw_error error = {0};
    const tw_span inlined = tw_inlined(pooled, slots, &error);
    assert_span_equal(inlined, plain);
    assert_null(tw_inlined(pooled, (tw_slots){files, 1}, &error).data);
    assert_error(error, TW_ERR_MALFORMED, "did not come with it");

    free((void *)inlined.data);
    free((void *)pooled.data);
    free((void *)plain.data);
    tw_slot_close(&files[0]);
    tw_slot_close(&files[1]);
    tw_pool_destroy(pool);
}

#define WITH_POOL(test) cmocka_unit_test_setup_teardown(test, with_pool, without_pool)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_POOL(a_file_is_taken_while_it_is_mapped_or_on_its_way),
        WITH_POOL(a_file_is_taken_until_a_forked_child_that_has_it_is_gone),
        WITH_POOL(readers_see_only_their_own_writes_and_cannot_change_the_file),
        WITH_POOL(a_file_shows_nothing_of_its_earlier_slots),
        cmocka_unit_test(small_slots_leave_half_of_the_pool_to_large_ones),
        WITH_POOL(what_a_full_pool_spills_is_used_again_and_given_back),
        cmocka_unit_test(only_free_files_are_given_back_and_slots_outlive_the_pool),
        cmocka_unit_test(slots_of_any_sizes_never_share_bytes_or_pass_the_capacity),
        cmocka_unit_test(a_slot_must_be_sealed_shared_memory_of_its_size),
        cmocka_unit_test(
            inlining_gives_the_frame_that_has_no_slots_or_names_the_one_that_is_missing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
