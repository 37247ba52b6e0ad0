#include <poll.h>
#include <zmq.h>

#include "library/heap.h"
#include "library/jobs.h"
#include "record/player.h"
#include "sglang/frames.h"
#include "shm/pool.h"

static size_t failures_tried;

/* Fails each of the job's allocations in turn. */
static void starve(job_fn *run, const tw_schema *types, tw_span input)
{
    job whole = {.schema = types, .input = input};
    heap.calls = 0;
    run(&whole);
    assert_string_equal(whole.error.message, "");
    const size_t calls = heap.calls, live = heap.live;
    assert_true(calls > 0);

    for (size_t n = 1; n <= calls; n++, failures_tried++) {
        job starved = {.schema = types, .input = input};
        heap.calls = 0;
        heap.failing_call = n;
        run(&starved);
        heap.failing_call = 0;
        if (starved.error.status == TW_OK ? starved.digest != whole.digest
                                          : starved.error.status != TW_ERR_MEMORY)
            fail_msg("allocation %zu of %zu: a wrong result: \"%s\"", n, calls,
                     starved.error.message);
        if (heap.live != live)
            fail_msg("allocation %zu of %zu: a leak", n, calls);
    }
}

static void starve_frame(const tw_schema *release, tw_span frame)
{
    starve(decode_job, release, frame);
}

TEST(reading_and_converting_real_frames)
{
    each_fixture_frame(starve_frame);
}

TEST(following_references_and_tables)
{
    tw_arena arena = {0};
    starve(decode_job, schema,
           frame_of(&arena, NULL, "[3 shared:2 1 [1 7 ref:1 1 table:4 'm.C [1 'k [1 1 [1 2"));
    tw_arena_reset(&arena);
}

static void json_job(job *j)
{
    digest_message(
        j, tw_from_json(j->schema, "Job", (const char *)j->input.data, j->input.size, &j->error));
}

TEST(reading_json)
{
    starve(json_job, schema,
           tw_span_of(quoted("{'rows': [[1], []], 'ids': [2, 3], 'pen': {'ink': 'AAE='},"
                             " 'note': 'a text that is longer than the first buffer for it',"
                             " 'stats': [{'$int': '0x1ffffffffffffffff'}, {'$dict': [[1, 2]]},"
                             "  {'$tensor': 'uint8', 'shape': [2], 'data': 'AAE='}]}")));
}

static void schema_job(job *j)
{
    tw_schema *parsed = tw_schema_parse((const char *)j->input.data, j->input.size, &j->error);
    digest_text(j, tw_openapi(parsed, NULL, 0, &j->error));
    digest_text(j, tw_json_schema(parsed, "A", &j->error));
    digest_message(j, tw_from_json(parsed, "A", "{}", 2, &j->error));
    tw_schema_free(parsed);
}

TEST(reading_and_describing_a_schema)
{
    starve(
        schema_job, NULL,
        tw_span_of(quoted(SCHEMA_OF(
            "'t.E': {'kind': 'enum', 'module': 't', 'members': {'X': 1}},"
            "'t.A': {'kind': 'record', 'module': 't', 'fields': ["
            " {'name': 'e', 'type': {'union': [{'ref': 't.E'}, 'bytes', 'str']}, 'default': 1},"
            " {'name': 'p', 'type': {'fixed_tuple': ['float', 'any']}, 'default': [1, {}]}]}"))));
}

TEST(building_normalizing_and_routing)
{
    tw_schema *release = tw_schema_load("0.5.18", &(tw_error){0});
    tw_message *batch = batch_of(release, 5);
    starve(build_job, release, (tw_span){0});
    starve(route_job, release, tw_message_frame(batch));
    tw_message_free(batch);
    tw_schema_free(release);
}

TEST(detokenizing)
{
    tw_schema *release = tw_schema_load("0.5.18", &(tw_error){0});
    tw_message *batch = tokens_of(release);
    starve(detokenize_job, release, tw_message_frame(batch));
    tw_message_free(batch);
    tw_schema_free(release);
}

static void channel_job(job *j)
{
    void *context = zmq_ctx_new();
    tw_channel *out = tw_channel_open(j->schema, TW_PUSH, context, &j->error);
    tw_channel *in = tw_channel_open(j->schema, TW_PULL, context, &j->error);
    tw_channel_bind(in, "inproc://starved", &j->error);
    tw_channel_connect(out, "inproc://starved", &j->error);
    tw_message *message = tw_decode(j->schema, j->input.data, j->input.size, &j->error);
    tw_channel_send(out, message, TW_FOREVER, &j->error);
    digest_message(j, tw_channel_recv(in, TW_FOREVER, &j->error));
    tw_message_free(message);
    tw_channel_close(out);
    tw_channel_close(in);
    zmq_ctx_term(context);
}

static void pool_job(job *j)
{
    tw_pool *pool = tw_pool_create(1 << 20, &j->error);
    tw_slot_file slot;
    /* Without a slot the bytes go in the frame, which is no error. */
    if (pool && tw_pool_reserve(pool, 10, &slot))
        tw_slot_close(&slot);
    tw_pool_destroy(pool);
}

static void player_job(job *j)
{
    tw_player player = {.file = fmemopen((void *)j->input.data, j->input.size, "r"),
                        .max_frame = 1};
    for (tw_entry entry; tw_player_next(&player, &entry, &j->error);)
        digest(j, entry.data.data, entry.data.size);
    (void)fclose(player.file);
    tw_player_reset(&player);
}

TEST(channels_pools_and_files)
{
    starve(channel_job, schema, SPAN("\x92\xa3Job\x90"));
    /* The links' thread frees its table a second later, which must not be in another count. */
    const size_t live = heap.live;
    for (int waits = 0; heap.live == live && waits < 3000; waits++)
        (void)poll(NULL, 0, 10);
    assert_true(heap.live < live);
    starve(pool_job, NULL, (tw_span){0});
    starve(player_job, NULL, SPAN("\1\0\0\0x"));
}

/* ROUND_TRIPS sets how many. */
TEST(round_trips_and_their_errors_leave_the_heap_as_it_was)
{
    const char *setting = getenv("ROUND_TRIPS");
    const size_t trips = setting ? strtoul(setting, NULL, 10) : 6000;
    tw_message *original = from_json(
        "Job", "{'rows': [[1, 2]], 'ids': [3], 'stats': {'k': [4]}, 'pen': {'ink': 'AA=='}}",
        &(tw_error){0});
    const size_t live = heap.live;
    size_t refused = 0;
    uint64_t seed = 1;
    for (size_t i = 0; i < trips; i++) {
        job j = {.schema = schema};
        uint8_t *frame = tw_encode(original, (tw_format)(i % 3), &j.input.size, &j.error);
        if (i % 2)
            frame[next_random(&seed) % j.input.size] = (uint8_t)next_random(&seed);
        j.input.data = frame;
        decode_job(&j);
        refused += j.error.status != TW_OK;
        tw_free(frame);
    }
    assert_int_equal(heap.live, live);
    assert_in_range(refused, trips / 4, trips / 2);
    print_message("%zu failed allocations; %zu round trips, %zu refused\n", failures_tried, trips,
                  refused);
    tw_message_free(original);
}

int main(void)
{
    count_jansson_too();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_and_converting_real_frames),
        cmocka_unit_test(following_references_and_tables),
        cmocka_unit_test(building_normalizing_and_routing),
        cmocka_unit_test(detokenizing),
        cmocka_unit_test(channels_pools_and_files),
        cmocka_unit_test(round_trips_and_their_errors_leave_the_heap_as_it_was),
        cmocka_unit_test(reading_json),
        cmocka_unit_test(reading_and_describing_a_schema),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
