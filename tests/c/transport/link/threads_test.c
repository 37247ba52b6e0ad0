/* Owners, the watcher and an onlooker at work on the same links, for ThreadSanitizer. */
#include "transport/link/link.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "shm/slots.h"

enum {
    JOBS = 6000,
    WORKERS = 3,
    PATIENCE_MS = 30000,
};

static char jobs_endpoint[64], answers_endpoint[64];
static atomic_bool is_over;

/* cmocka's assertions work only in the thread of the test. */
static void require(bool holds, const char *reason)
{
    if (!holds) {
        (void)fprintf(stderr, "%s\n", reason);
        abort();
    }
}

static tw_socket *open_end(tw_pattern pattern, bool binds, const char *endpoint, size_t limit)
{
    tw_error error = {0};
    tw_socket *link = tw_link_open(&(tw_link_options){pattern, .linger = PATIENCE_MS}, &error);
    require(link && tw_link_transport.limit(link, limit, &error) &&
                tw_link_transport.attach(link, binds, endpoint, &error),
            error.message);
    return link;
}

static void send_frame(tw_socket *link, const tw_frame *frame)
{
    tw_error error = {0};
    require(tw_link_transport.send(link, frame, PATIENCE_MS, &error) == TW_OK, error.message);
}

/* A job ends with its number. For a worker that is behind, a slot's bytes come in the frame. */
static uint32_t number_of(const tw_frame *job)
{
    const tw_slot_file *slot = job->slots.items;
    const tw_span bytes = job->slots.count ? (tw_span){slot->data, slot->ref.size} : job->bytes;
    uint32_t number;
    memcpy(&number, bytes.data + bytes.size - sizeof number, sizeof number);
    require(number < JOBS, "a job is damaged");
    return number;
}

/* It opens new ends after a few jobs, and is now and then slow. */
static void *work(void *argument)
{
    for (uint64_t seed = (uintptr_t)argument; !is_over;) {
        tw_socket *jobs = open_end(TW_PULL, false, jobs_endpoint, 0);
        tw_socket *answers = open_end(TW_PUSH, false, answers_endpoint, 0);
        tw_frame job;
        for (uint32_t least = 0;
             next_random(&seed) % 200 &&
             tw_link_transport.receive(jobs, &job, 20, &(tw_error){0}) == TW_OK;) {
            const uint32_t number = number_of(&job);
            require(number >= least, "a job came after a later one");
            least = number + 1;
            send_frame(answers, &(tw_frame){.bytes = {(const uint8_t *)&number, sizeof number}});
            tw_frame_release(&job);
            if (seed % 199 == 0)
                tw_sleep(2 * TW_MS);
        }
        tw_socket_close(jobs);
        tw_error error = {0};
        require(tw_link_drain(answers, false, &error) == TW_OK, error.message);
        tw_socket_close(answers);
    }
    return NULL;
}

static void *look_on(void *links)
{
    for (size_t i = 0; !is_over; i++, tw_sleep(TW_MS / 10)) {
        (void)tw_link_unread(((tw_socket **)links)[i % 2], &(pid_t){0});
        (void)tw_link_count(((tw_socket **)links)[i % 2]);
    }
    return NULL;
}

static void send_job(tw_socket *jobs, tw_pool *pool, uint32_t number)
{
    static uint8_t bytes[40000];
    tw_slot_file slot;
    uint8_t *room = number % 50 ? NULL : tw_pool_reserve(pool, sizeof bytes, &slot);
    const size_t size = room || number % 97 == 0 ? sizeof bytes : 8;
    memcpy((room ? room : bytes) + size - sizeof number, &number, sizeof number);
    if (!room) {
        send_frame(jobs, &(tw_frame){.bytes = {bytes, size}});
        return;
    }
    const tw_frame frame = {frame_of_slots((tw_slots){&slot, 1}, true), .slots = {&slot, 1}};
    send_frame(jobs, &frame);
    free((void *)frame.bytes.data);
    tw_slot_close(&slot);
}

TEST(workers_that_come_and_go_answer_each_job_once)
{
    static bool is_answered[JOBS];
    (void)snprintf(jobs_endpoint, sizeof jobs_endpoint, "ipc://@tokenwire-jobs-%d", getpid());
    (void)snprintf(answers_endpoint, sizeof answers_endpoint, "ipc://@tokenwire-done-%d", getpid());
    tw_socket *links[] = {open_end(TW_PUSH, true, jobs_endpoint, 500),
                          open_end(TW_PULL, true, answers_endpoint, 0)};
    tw_pool *pool = tw_pool_create(16 << 20, &(tw_error){0});
    pthread_t threads[WORKERS + 1];
    for (uintptr_t i = 0; i <= WORKERS; i++) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        assert_int_equal(
            pthread_create(&threads[i], NULL, i ? work : look_on, i ? (void *)i : links), 0);

    for (uint32_t number = 0; number < JOBS; number++)
        send_job(links[0], pool, number);
    assert_int_equal(tw_link_drain(links[0], false, &(tw_error){0}), TW_OK);
    for (size_t i = 0; i < JOBS; i++) {
        tw_frame answer;
        assert_int_equal(tw_link_transport.receive(links[1], &answer, PATIENCE_MS, &(tw_error){0}),
                         TW_OK);
        assert_false(is_answered[number_of(&answer)]);
        is_answered[number_of(&answer)] = true;
        tw_frame_release(&answer);
    }

    is_over = true;
    for (size_t i = 0; i <= WORKERS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    tw_socket_close(links[0]);
    tw_socket_close(links[1]);
    tw_pool_destroy(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(workers_that_come_and_go_answer_each_job_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
