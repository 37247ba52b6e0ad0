#include "transport/link/pipe.h"

#include <fcntl.h>

#include "support.h"

/* A sender chooses the number of a slot's frame. */
TEST(a_pipe_closes_the_slots_of_any_frame_when_it_ends)
{
    static const uint64_t frames[] = {0, 1, UINT64_MAX - 1, UINT64_MAX};
    int files[TW_COUNT(frames)];
    tw_pipe *pipe = tw_pipe_create(-1);
    for (size_t i = 0; i < TW_COUNT(frames); i++) {
        files[i] = open("/dev/null", O_RDONLY);
        assert_true(files[i] >= 0);
        assert_true(tw_pipe_add_slot(pipe, frames[i], &(tw_slot_file){.fd = files[i]}));
    }
    tw_pipe_destroy(pipe);
    for (size_t i = 0; i < TW_COUNT(frames); i++)
        assert_int_equal(fcntl(files[i], F_GETFD), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pipe_closes_the_slots_of_any_frame_when_it_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
