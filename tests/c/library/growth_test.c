/* At ten times the size, a job may take about ten times the memory and time. Quadratic work would
 * take a hundred, so the bounds leave room for doubling buffers and a busy machine. */
#include <time.h>

#include "library/heap.h"
#include "library/jobs.h"
#include "pickle/writer.h"
#include "wire/native.h"

enum {
    USUAL = 500, /* items */
    MOST_MEMORY_GROWTH = 25,
    MOST_TIME_GROWTH = 40,
};

typedef void writer_fn(const tw_schema *release, size_t count, tw_writer *w);

typedef struct cost {
    double seconds, bytes;
} cost;

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static cost measure(const tw_schema *release, writer_fn *write, size_t count, job_fn *run)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    write(release, count, &w);
    cost least = {.seconds = 1e9};
    for (int i = 0; i < 3; i++) {
        job j = {.schema = release, .input = written(&w)};
        heap.peak = heap.live;
        double start = cpu_seconds();
        run(&j);
        double seconds = cpu_seconds() - start;
        assert_string_equal(j.error.message, "");
        least = (cost){seconds < least.seconds ? seconds : least.seconds,
                       (double)(heap.peak - heap.live)};
    }
    free(w.start);
    return least;
}

static void assert_linear(const char *name, writer_fn *write, job_fn *run)
{
    tw_schema *release = tw_schema_load("0.5.18", &(tw_error){0});
    cost usual = measure(release, write, USUAL, run);
    cost large = measure(release, write, (size_t)10 * USUAL, run);
    tw_schema_free(release);
    print_message("%s: time x%.1f, memory x%.1f\n", name, large.seconds / usual.seconds,
                  large.bytes / usual.bytes);
    assert_true(large.bytes <= (double)MOST_MEMORY_GROWTH * usual.bytes);
    assert_true(large.seconds <= (double)MOST_TIME_GROWTH * usual.seconds);
}

#define ASSERT_LINEAR(write, run) assert_linear(#write ", " #run, write, run)

/* Inputs */

static void write_batch(const tw_schema *release, size_t rows, tw_format format, tw_writer *w)
{
    tw_message *batch = batch_of(release, rows);
    size_t size;
    uint8_t *frame = tw_encode(batch, format, &size, w->error);
    tw_write_raw(w, (tw_span){frame, size});
    tw_free(frame);
    tw_message_free(batch);
}

static void native_batch(const tw_schema *release, size_t rows, tw_writer *w)
{
    write_batch(release, rows, TW_FORMAT_NATIVE, w);
}

static void stock_batch(const tw_schema *release, size_t rows, tw_writer *w)
{
    write_batch(release, rows, TW_FORMAT_MSGPACK, w);
}

static void pickled_batch(const tw_schema *release, size_t rows, tw_writer *w)
{
    write_batch(release, rows, TW_FORMAT_PICKLE, w);
}

static void many_keys(const tw_schema *release, size_t count, tw_writer *w)
{
    (void)release;
    tw_write_header(w, 0, 1);
    tw_write_length(w, TW_MAP, count);
    for (size_t i = 0; i < count; i++) {
        char key[24];
        (void)snprintf(key, sizeof key, "%zu", i);
        tw_write_str(w, tw_span_of(key));
        tw_write_nil(w);
    }
}

static void many_shared_ids(const tw_schema *release, size_t count, tw_writer *w)
{
    (void)release;
    tw_write_header(w, 0, 1);
    tw_set_frame_flags(w, TW_FLAG_SHARED);
    tw_write_length(w, TW_ARRAY, 2 * count);
    for (size_t id = 0; id < count; id++) {
        tw_write_form(w, TW_FORM_SHARED, 2);
        tw_write_uint(w, id);
        tw_write_length(w, TW_ARRAY, 0);
        tw_write_form(w, TW_FORM_REF, 1);
        tw_write_uint(w, id / 2);
    }
}

static void many_appends(const tw_schema *release, size_t count, tw_writer *w)
{
    (void)release;
    tw_pickle_begin(w);
    tw_pickle_op(w, TW_OP_EMPTY_LIST);
    for (size_t i = 0; i < count; i++) {
        tw_pickle_op(w, TW_OP_EMPTY_DICT);
        tw_pickle_op(w, TW_OP_MEMOIZE);
        tw_pickle_op(w, TW_OP_APPEND);
    }
    tw_pickle_op(w, TW_OP_STOP);
}

static void many_pickles(const tw_schema *release, size_t count, tw_writer *w)
{
    (void)release;
    tw_write_header(w, 0, 1);
    tw_write_length(w, TW_ARRAY, count);
    for (size_t i = 0; i < count; i++) {
        tw_write_form(w, TW_FORM_PICKLE, 1);
        tw_write_bin(w, SPAN("\x80\x05N."));
    }
}

static void through_json_job(job *j)
{
    tw_message *message = tw_decode(j->schema, j->input.data, j->input.size, &j->error);
    char *json = tw_to_json(tw_root(message), TW_JSON_TYPE, &j->error);
    tw_message_free(tw_from_json(j->schema, NULL, json, json ? strlen(json) : 0, &j->error));
    tw_free(json);
    tw_message_free(message);
}

TEST(decoding_and_converting_grow_with_the_rows)
{
    ASSERT_LINEAR(native_batch, decode_job);
    ASSERT_LINEAR(stock_batch, decode_job);
    ASSERT_LINEAR(pickled_batch, decode_job);
}

TEST(json_grows_with_the_rows_and_the_keys)
{
    ASSERT_LINEAR(native_batch, through_json_job);
    ASSERT_LINEAR(many_keys, through_json_job);
}

TEST(splitting_grows_with_the_rows)
{
    ASSERT_LINEAR(native_batch, route_job);
}

TEST(keys_ids_memos_and_pickles_cost_the_same_however_many_there_are)
{
    ASSERT_LINEAR(many_keys, decode_job);
    ASSERT_LINEAR(many_shared_ids, decode_job);
    ASSERT_LINEAR(many_appends, decode_job);
    ASSERT_LINEAR(many_pickles, decode_job);
}

int main(void)
{
    count_jansson_too();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_and_converting_grow_with_the_rows),
        cmocka_unit_test(json_grows_with_the_rows_and_the_keys),
        cmocka_unit_test(splitting_grows_with_the_rows),
        cmocka_unit_test(keys_ids_memos_and_pickles_cost_the_same_however_many_there_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
