/* What the headers let threads share. The tsan preset runs this under ThreadSanitizer. */
#include <pthread.h>
#include <zmq.h>

#include "library/jobs.h"

enum {
    THREADS = 4,
    ROUNDS = 50,
    PATIENCE_MS = 60000,
};

typedef struct worker {
    pthread_t thread;
    job job;
    job_fn *run;
    void *shared;
    size_t count;
} worker;

/* libzmq is not instrumented, so its own hand-overs look like races. */
/* NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*,misc-use-internal-linkage) */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libzmq.so\n";
}

static tw_schema *release;
static tw_message *batch;

static void start(worker *workers, worker model, void *(*work)(void *))
{
    for (worker *w = workers; w < workers + THREADS; w++) {
        *w = model;
        assert_int_equal(pthread_create(&w->thread, NULL, work, w), 0);
    }
}

static void join(worker *workers)
{
    for (worker *w = workers; w < workers + THREADS; w++)
        pthread_join(w->thread, NULL);
    for (worker *w = workers; w < workers + THREADS; w++)
        assert_string_equal(w->job.error.message, "");
}

static void *repeat_job(void *context)
{
    worker *w = context;
    for (int i = 0; i < ROUNDS; i++)
        w->run(&w->job);
    return NULL;
}

static void assert_threads_agree(job_fn *run, tw_span input)
{
    worker workers[THREADS], alone = {.job = {.schema = release, .input = input}, .run = run};
    start(workers, alone, repeat_job);
    repeat_job(&alone);
    join(workers);
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(workers[i].job.digest, alone.job.digest);
}

TEST(threads_share_a_schema_and_a_frame)
{
    for (tw_format format = TW_FORMAT_PICKLE; format <= TW_FORMAT_NATIVE; format++) {
        size_t size;
        uint8_t *frame = tw_encode(batch, format, &size, &(tw_error){0});
        assert_threads_agree(decode_job, (tw_span){frame, size});
        tw_free(frame);
    }
    assert_threads_agree(build_job, (tw_span){0});
}

TEST(routers_on_several_threads_share_their_types)
{
    assert_threads_agree(route_job, tw_message_frame(batch));
}

static void *send_batches(void *context)
{
    worker *w = context;
    tw_error *error = &w->job.error;
    tw_channel *out = tw_channel_open(release, TW_PUSH, w->shared, error);
    if (out) /* what is queued outlives the channel for as long as it takes */
        zmq_setsockopt(tw_channel_socket(out), ZMQ_LINGER, &(int){TW_FOREVER}, sizeof(int));
    tw_channel_connect(out, "inproc://threads", error);
    for (int i = 0; out && i < ROUNDS; i++) {
        tw_message *message = tw_decode(release, w->job.input.data, w->job.input.size, error);
        tw_channel_set_format(out, (tw_format)(i % 3));
        tw_channel_send(out, message, PATIENCE_MS, error);
        tw_message_free(message);
    }
    tw_channel_close(out);
    return NULL;
}

static void *read_and_free(void *message)
{
    size_t rows = tw_length(tw_get(tw_root(message), "rids"));
    tw_message_free(message);
    return rows == THREADS ? &batch : NULL;
}

TEST(channels_share_a_context_and_a_message_moves_between_threads)
{
    tw_error error = {0};
    void *context = zmq_ctx_new();
    tw_channel *in = tw_channel_open(release, TW_PULL, context, &error);
    tw_channel_bind(in, "inproc://threads", &error);
    worker workers[THREADS];
    start(workers, (worker){.job.input = tw_message_frame(batch), .shared = context}, send_batches);
    join(workers); /* first, since TSan cannot see that libzmq's queues order the two sides */
    for (int i = 0; i < THREADS * ROUNDS; i++) {
        tw_message *message = tw_channel_recv(in, PATIENCE_MS, &error);
        assert_string_equal(error.message, "");
        pthread_t reader;
        void *was_whole;
        assert_int_equal(pthread_create(&reader, NULL, read_and_free, message), 0);
        pthread_join(reader, &was_whole);
        assert_non_null(was_whole);
    }
    tw_channel_close(in);
    zmq_ctx_term(context);
}

static int set_up(__attribute__((unused)) void **state)
{
    release = tw_schema_load("0.5.18", &(tw_error){0});
    batch = batch_of(release, THREADS);
    return 0;
}

static int tear_down(__attribute__((unused)) void **state)
{
    tw_message_free(batch);
    tw_schema_free(release);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_share_a_schema_and_a_frame),
        cmocka_unit_test(routers_on_several_threads_share_their_types),
        cmocka_unit_test(channels_share_a_context_and_a_message_moves_between_threads),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
