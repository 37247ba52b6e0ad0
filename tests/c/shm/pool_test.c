#include "shm/pool.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "shm/attachment.h"
#include "support.h"

#define UNIT ((size_t)4096)

typedef struct fixture {
    tw_error error;
    tw_pool *pool;
    tw_attachment *receiver;
    tw_slot_ref ref; /* of the first slot, which is one unit of 'a' and is not yet claimed */
} fixture;

static fixture start(size_t units)
{
    fixture f = {0};
    f.pool = tw_pool_create(units * UNIT, &f.error);
    memset(tw_pool_reserve(f.pool, UNIT, &f.ref), 'a', UNIT);
    f.receiver = tw_attach(&f.ref, &f.error);
    assert_non_null(f.receiver);
    return f;
}

static void stop(const fixture *f)
{
    tw_detach(f->receiver);
    tw_pool_destroy(f->pool);
}

TEST(a_slot_is_claimed_once_and_reused_after_its_release)
{
    fixture f = start(1);
    tw_slot_ref next;
    assert_memory_equal(tw_slot_claim(f.receiver, &f.ref, &f.error), "aaaa", 4);
    assert_null(tw_pool_reserve(f.pool, 1, &next));
    tw_slot_release(f.receiver, &f.ref);
    assert_non_null(tw_pool_reserve(f.pool, 1, &next));

    assert_null(tw_slot_claim(f.receiver, &f.ref, &f.error));
    assert_error(f.error, TW_ERR_MALFORMED, "only once");
    stop(&f);
}

TEST(a_reference_that_lies_is_refused)
{
    fixture f = start(2);
    tw_slot_ref larger = f.ref, elsewhere = f.ref, other_file = f.ref;
    larger.size++;
    elsewhere.slot = UINT32_MAX;
    other_file.token++;
    assert_null(tw_slot_claim(f.receiver, &elsewhere, &(tw_error){0}));
    assert_null(tw_attach(&other_file, &(tw_error){0}));
    assert_null(tw_slot_claim(f.receiver, &larger, &f.error));
    assert_error(f.error, TW_ERR_MALFORMED, "does not hold 4097 bytes");
    stop(&f);
}

TEST(a_claimed_slot_outlives_its_pool)
{
    fixture f = start(1);
    const char *data = tw_slot_claim(f.receiver, &f.ref, &f.error);
    assert_true(tw_sender_is_alive(f.receiver));
    tw_pool_destroy(f.pool);
    assert_false(tw_sender_is_alive(f.receiver));
    assert_memory_equal(data, "aaaa", 4);
    tw_detach(f.receiver);
}

TEST(the_slot_of_a_killed_receiver_comes_back)
{
    fixture f = start(1);
    pid_t child = fork();
    if (child == 0) {
        if (tw_slot_claim(tw_attach(&f.ref, &f.error), &f.ref, &f.error))
            (void)raise(SIGSTOP);
        _exit(1);
    }
    int status;
    tw_slot_ref next;
    assert_true(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    assert_null(tw_pool_reserve(f.pool, 1, &next));
    assert_true(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    assert_non_null(tw_pool_reserve(f.pool, 1, &next));
    stop(&f);
}

TEST(slots_never_overlap_and_all_the_room_comes_back)
{
    enum {
        HELD = 16,
        UNITS = 64
    };
    fixture f = start(UNITS);
    struct {
        tw_slot_ref ref;
        uint8_t *data;
    } held[HELD] = {{f.ref, tw_slot_claim(f.receiver, &f.ref, &f.error)}};
    memset(held[0].data, 0, UNIT);

    uint64_t seed = 1;
    for (int round = 0; round < 5000 + HELD; round++) {
        bool draining = round >= 5000;
        size_t i = draining ? (size_t)round % HELD : next_random(&seed) % HELD;
        if (held[i].data) {
            assert_int_equal(held[i].data[0], i);
            assert_memory_equal(held[i].data, held[i].data + 1, held[i].ref.size - 1);
            tw_slot_release(f.receiver, &held[i].ref);
            held[i].data = NULL;
        }
        size_t size = 1 + next_random(&seed) % (8 * UNIT);
        void *slot = draining ? NULL : tw_pool_reserve(f.pool, size, &held[i].ref);
        if (slot) {
            memset(slot, (int)i, size);
            held[i].data = tw_slot_claim(f.receiver, &held[i].ref, &f.error);
        }
    }
    assert_int_equal(f.error.status, TW_OK);
    assert_non_null(tw_pool_reserve(f.pool, UNITS * UNIT, &f.ref));
    stop(&f);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slot_is_claimed_once_and_reused_after_its_release),
        cmocka_unit_test(a_reference_that_lies_is_refused),
        cmocka_unit_test(a_claimed_slot_outlives_its_pool),
        cmocka_unit_test(the_slot_of_a_killed_receiver_comes_back),
        cmocka_unit_test(slots_never_overlap_and_all_the_room_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
