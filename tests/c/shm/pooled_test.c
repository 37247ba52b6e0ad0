#include "shm/pooled.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/pool.h"
#include "shm/segment.h"
#include "support.h"

#define UNIT ((size_t)4096)

/* A frame of a list of tensors, which the caller frees. */
static tw_span frame_with(const tw_slot_ref *refs, size_t count)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_write_header(&w, 0, 1);
    tw_set_frame_flags(&w, TW_FLAG_POOLED);
    tw_write_length(&w, TW_ARRAY, count);
    for (size_t i = 0; i < count; i++)
        tw_write_buffer(&w, TW_DIALECT_FORM,
                        &(tw_buffer){TW_BUFFER_TENSOR, true, SPAN("uint8"), .ref = refs[i],
                                     .ndim = 1, .shape = {refs[i].size}});
    return written(&w);
}

static tw_error inline_frame(tw_senders *senders, const tw_slot_ref *refs, size_t count,
                             size_t max_size)
{
    tw_error error = {0};
    tw_span frame = frame_with(refs, count);
    tw_writer w = tw_writer_on_heap(max_size, &error);
    bool ok = tw_inline_slots(senders, frame, &w);
    assert_int_equal(ok, error.status == TW_OK);
    free(w.start);
    free((void *)frame.data);
    return error;
}

TEST(every_slot_goes_back_after_a_failed_write)
{
    tw_pool *pool = tw_pool_create(3 * UNIT, &(tw_error){0});
    tw_slot_ref refs[3];
    for (size_t i = 0; i < TW_COUNT(refs); i++)
        assert_non_null(tw_pool_reserve(pool, UNIT, &refs[i]));
    tw_senders senders = {0};
    assert_int_equal(inline_frame(&senders, refs, 3, UNIT).status, TW_ERR_LIMIT);
    assert_non_null(tw_pool_reserve(pool, 3 * UNIT, &refs[0]));
    tw_senders_reset(&senders);
    tw_pool_destroy(pool);
}

static bool is_mapped(uint64_t token)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    if (!maps)
        abort();
    const tw_segment_name name = tw_segment_name_of(token);
    bool found = false;
    for (char line[512]; !found && fgets(line, sizeof line, maps);)
        found = strstr(line, name.text) != NULL;
    (void)fclose(maps);
    return found;
}

TEST(the_pool_of_a_sender_that_has_gone_is_let_go_while_a_later_one_sends)
{
    tw_senders senders = {0};
    tw_pool *pools[2];
    tw_slot_ref refs[2];
    for (size_t i = 0; i < 2; i++) {
        pools[i] = tw_pool_create(UNIT, &(tw_error){0});
        assert_non_null(tw_pool_reserve(pools[i], 1, &refs[i]));
    }
    assert_int_equal(inline_frame(&senders, refs, 2, UNIT).status, TW_OK);
    tw_pool_destroy(pools[0]);
    assert_true(is_mapped(refs[0].token));

    assert_non_null(tw_pool_reserve(pools[1], 1, &refs[1]));
    assert_int_equal(inline_frame(&senders, &refs[1], 1, UNIT).status, TW_OK);
    assert_false(is_mapped(refs[0].token));
    tw_senders_reset(&senders);
    tw_pool_destroy(pools[1]);
}

static void assert_not_a_pool(int fd)
{
    const tw_slot_ref ref = {(uint32_t)getpid(), (uint32_t)fd, .token = 7, .size = 1};
    tw_senders senders = {0};
    const tw_error error = inline_frame(&senders, &ref, 1, UNIT);
    assert_error(error, TW_ERR_SYSTEM, "cannot open the shared memory");
    assert_null(senders.first);
}

TEST(a_file_that_a_frame_names_is_not_even_opened)
{
    char path[] = P_tmpdir "/tokenwire-XXXXXX";
    int file = mkstemp(path), watcher = inotify_init1(IN_NONBLOCK);
    assert_true(inotify_add_watch(watcher, path, IN_OPEN) >= 0);
    assert_not_a_pool(file);

    struct inotify_event event;
    assert_int_equal(read(watcher, &event, sizeof event), -1);
    assert_true(unlink(path) == 0 && close(file) == 0 && close(watcher) == 0);
}

TEST(memory_that_is_named_as_a_pool_must_also_be_sealed_and_laid_out_as_one)
{
    const tw_segment_name name = tw_segment_name_of(7);
    int memory = memfd_create(name.text, MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(memory, 2 * (off_t)TW_SEGMENT_DATA), 0);
    assert_int_equal(pwrite(memory, &(uint32_t){TW_SEGMENT_VERSION}, 4, 0), 4);
    assert_not_a_pool(memory);
    assert_int_equal(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    assert_int_equal(pwrite(memory, &(uint32_t){0}, 4, 0), 4);
    assert_not_a_pool(memory);
    assert_int_equal(close(memory), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_slot_goes_back_after_a_failed_write),
        cmocka_unit_test(the_pool_of_a_sender_that_has_gone_is_let_go_while_a_later_one_sends),
        cmocka_unit_test(a_file_that_a_frame_names_is_not_even_opened),
        cmocka_unit_test(memory_that_is_named_as_a_pool_must_also_be_sealed_and_laid_out_as_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
