#include "support.h"

#include <sys/stat.h>
#include <unistd.h>

#include "record/player.h"
#include "record/recorder.h"

enum {
    FRAMES = 5,
    EMPTY_SIZE = 16 + 16 + sizeof "name{}" - 1,
    ENTRY_SIZE = 16 + sizeof "ipc://aframe" - 1,
};

typedef struct file {
    uint8_t data[1024];
    size_t size;
    mode_t mode;
} file;

static tw_entry frame_at(uint64_t time)
{
    return (tw_entry){time % 2 ? TW_ENTRY_SENT : TW_ENTRY_RECEIVED, time, SPAN("ipc://a"),
                      SPAN("frame")};
}

static file record(uint64_t cap, tw_error *error)
{
    char path[] = "/tmp/tokenwire-test-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    tw_error refusal = {0};
    assert_null(tw_recorder_create(path, SPAN("name"), SPAN("{}"), cap, &refusal));
    assert_error(refusal, TW_ERR_SYSTEM, "File exists");
    assert_int_equal(unlink(path), 0);

    tw_recorder *recorder = tw_recorder_create(path, SPAN("name"), SPAN("{}"), cap, error);
    for (uint64_t time = 0; time < FRAMES; time++) {
        const tw_entry entry = frame_at(time);
        (void)tw_recorder_add(recorder, &entry, error);
    }
    tw_recorder_close(recorder);

    file f = {0};
    struct stat status;
    FILE *stream = fopen(path, "rb");
    if (!stream || stat(path, &status) != 0)
        abort();
    f.size = fread(f.data, 1, sizeof f.data, stream);
    f.mode = status.st_mode & 0777;
    (void)fclose(stream);
    (void)unlink(path);
    return f;
}

/* Counts the entries in the first `size` bytes. The spans of the last one do not last. */
static size_t play(file *f, size_t size, tw_entry *last, tw_error *error)
{
    tw_player player = {.file = fmemopen(f->data, size, "rb"), .max_frame = INT32_MAX};
    if (!player.file)
        abort();
    size_t count = 0;
    while (tw_player_next(&player, last, error))
        count++;
    assert_true(player.capacity <= 64 << 10);
    (void)fclose(player.file);
    tw_player_reset(&player);
    return count;
}

TEST(what_is_recorded_is_played_back)
{
    tw_error error = {0};
    file f = record(UINT64_MAX, &error);
    assert_int_equal(f.mode, 0600);

    tw_player player = {.file = fmemopen(f.data, f.size, "rb"), .max_frame = 5};
    tw_entry entry = {0};
    assert_true(tw_player_next(&player, &entry, &error));
    assert_int_equal(entry.kind, TW_ENTRY_SOURCE);
    assert_span_equal(entry.label, SPAN("name"));
    assert_span_equal(entry.data, SPAN("{}"));
    assert_int_equal(player.pid, getpid());
    for (uint64_t time = 0; time < FRAMES; time++) {
        assert_true(tw_player_next(&player, &entry, &error));
        assert_int_equal(player.offset, EMPTY_SIZE + time * ENTRY_SIZE);
        assert_int_equal(entry.kind, frame_at(time).kind);
        assert_int_equal(entry.time, time);
        assert_span_equal(entry.label, SPAN("ipc://a"));
        assert_span_equal(entry.data, SPAN("frame"));
    }
    assert_false(tw_player_next(&player, &entry, &error));
    assert_int_equal(error.status, TW_OK);
    (void)fclose(player.file);
    tw_player_reset(&player);
}

TEST(a_recording_cut_anywhere_is_read_up_to_the_cut)
{
    file f = record(UINT64_MAX, &(tw_error){0});
    for (size_t size = 1; size <= f.size; size++) {
        tw_error error = {0};
        size_t count = play(&f, size, &(tw_entry){0}, &error);
        bool is_whole = size >= EMPTY_SIZE && (size - EMPTY_SIZE) % ENTRY_SIZE == 0;
        assert_int_equal(count, size < EMPTY_SIZE ? 0 : 1 + (size - EMPTY_SIZE) / ENTRY_SIZE);
        assert_int_equal(error.status, is_whole ? TW_OK : TW_ERR_TRUNCATED);
    }
}

TEST(a_recording_stays_within_its_cap_and_says_that_it_is_full)
{
    for (size_t cap = EMPTY_SIZE + 16; cap < EMPTY_SIZE + FRAMES * ENTRY_SIZE; cap++) {
        tw_error error = {0};
        file f = record(cap, &error);
        assert_error(error, TW_ERR_LIMIT, "cap");
        assert_true(f.size <= cap && f.size + ENTRY_SIZE > cap);

        tw_entry last = {0};
        (void)play(&f, f.size, &last, &(tw_error){0});
        assert_int_equal(last.kind, TW_ENTRY_FULL);
    }
}

TEST(a_damaged_recording_costs_no_more_than_its_size)
{
    const file whole = record(UINT64_MAX, &(tw_error){0});
    uint64_t seed = 1;
    int failures = 0;
    for (int round = 0; round < 5000; round++) {
        file f = whole;
        for (int i = 0; i < 3; i++)
            f.data[next_random(&seed) % f.size] = (uint8_t)next_random(&seed);
        tw_error error = {0};
        const size_t count = play(&f, f.size, &(tw_entry){0}, &error); /* it checks the memory */
        assert_true(count <= 1 + FRAMES || memcmp(f.data, whole.data, 4) != 0);
        failures += error.status != TW_OK;
    }
    assert_in_range(failures, 1000, 4999); /* damage to a time or to data goes unseen */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_recorded_is_played_back),
        cmocka_unit_test(a_recording_cut_anywhere_is_read_up_to_the_cut),
        cmocka_unit_test(a_recording_stays_within_its_cap_and_says_that_it_is_full),
        cmocka_unit_test(a_damaged_recording_costs_no_more_than_its_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
