#include "message/validate.h"

#include "messages.h"
#include "wire/copy.h"

#define JOB "\xa3Job"

static void assert_refused(tw_span frame, tw_status status, const char *words)
{
    tw_error error = {0};
    assert_null(tw_decode(schema, frame.data, frame.size, &error));
    assert_error(error, status, words);
}

TEST(a_wrong_type_is_named_with_its_path_and_offset)
{
    assert_refused(SPAN("\x92" JOB "\x92\x90\x92\x01\xa1x"), TW_ERR_TYPE,
                   "Job.rows[1][1]: expected int, got a string (at byte 9)");
}

TEST(what_is_no_message_of_the_schema_is_refused)
{
    assert_refused(SPAN(""), TW_ERR_TRUNCATED, "empty");
    assert_refused(SPAN("\xc0"), TW_ERR_MALFORMED, "nil is not a message");
    assert_refused(SPAN("\x91\xa3Jo\x1b"), TW_ERR_SCHEMA, "no type \"Jo?\"");
    assert_refused(SPAN("\x91" JOB), TW_ERR_SCHEMA, "Job.rows: this field is required");
    assert_refused(SPAN("\x92" JOB "\x90\x00"), TW_ERR_MALFORMED, "1 stray byte");
    assert_refused(SPAN("\x96" JOB "\x90\xc0\xc0\xc0\x03"), TW_ERR_TYPE, "Job.mood");
    assert_refused(SPAN("\x97" JOB "\x90\xc0\xc0\xc0\x01\xa1\xff"), TW_ERR_MALFORMED, "UTF-8");
    assert_refused(SPAN("\x95" JOB "\x90\xc0\xc0\x81\xa1x\x01"), TW_ERR_SCHEMA, "ink: this field");
    assert_refused(SPAN("\x92\xd7T\x01\x00\x00\x00\x00\x00\x00\x07" JOB), TW_ERR_SCHEMA, "layout");
}

TEST(a_stock_frame_may_have_what_a_newer_or_laxer_sender_writes)
{
    /* 5.0 and true for integers, a key that a Pen lacks, and one field more than a Job has. */
    tw_message *job = decode(SPAN("\x99" JOB "\x91\x92\xca\x40\xa0\x00\x00\xc3\xc0\xc0"
                                  "\x82\xa1x\x91\x01\xa3ink\xc4\x00\x01\xa0\xc0\x91\x07"));
    assert_json(tw_root(job), "{'rows':[[5.0,true]],'ids':null,'stats':null,"
                              "'pen':{'ink':'','width':0.5},'mood':1,'note':'','extra':null}");
    tw_message_free(job);
}

TEST(the_limits_are_those_of_the_schema)
{
    tw_schema_set_limits(schema, (tw_limits){.max_frame = 8, .max_depth = 2});
    tw_message_free(decode(SPAN("\x92" JOB "\x91\x90")));
    assert_refused(SPAN("\x92" JOB "\x91\x91\x01"), TW_ERR_LIMIT, "deeper than the limit of 2");
    assert_refused(SPAN("\x92" JOB "\x91\x92\x01\x01"), TW_ERR_LIMIT, "over the limit of 8");
    tw_schema_set_limits(schema, TW_DEFAULT_LIMITS);
}

TEST(references_cannot_expand_without_bound)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_write_header(&w, 0, 1);
    tw_set_frame_flags(&w, TW_FLAG_SHARED);
    tw_write_length(&w, TW_ARRAY, 60);
    for (unsigned id = 0; id < 60; id++) {
        tw_write_form(&w, TW_FORM_SHARED, 2);
        tw_write_uint(&w, id);
        tw_write_length(&w, TW_ARRAY, id ? 2 : 0);
        for (int i = 0; id && i < 2; i++) {
            tw_write_form(&w, TW_FORM_REF, 1);
            tw_write_uint(&w, id - 1);
        }
    }
    assert_refused(written(&w), TW_ERR_LIMIT, "shared references expand past the limit");
    free(w.start);
}

TEST(a_shared_value_needs_its_flag_in_the_header)
{
    assert_refused(SPAN("\x92\xd7T\x01\0\0\0\0\0\0\0\x93\xd4T\x0d\x01\x90"), TW_ERR_MALFORMED,
                   "its header says otherwise");
}

TEST(unwrapping_a_shared_value_makes_no_new_form)
{
    /* A header; then an array of three, whose first item is a shared form around a marker. */
    assert_refused(SPAN("\x92\xd7T\x01\x01\0\0\0\0\0\0"
                        "\x93\x93\xd4T\x0d\x01\xd4T\x0d\x02\x00"),
                   TW_ERR_MALFORMED, "a form's marker cannot stand for a value");
}

/* A list of one value of a mebibyte, or a table with a key as long, and `count` uses of it. */
static tw_error decode_repeats(tw_form form, size_t count)
{
    static const uint8_t large[1 << 20];
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_write_header(&w, 0, 1);
    tw_set_frame_flags(&w, TW_FLAG_SHARED);
    if (form == TW_FORM_TABLE) {
        tw_write_form(&w, form, 2 + count);
        tw_write_raw(&w, SPAN("\xa1m\x91"));
    } else {
        tw_write_length(&w, TW_ARRAY, 1 + count);
        tw_write_form(&w, form, 2);
        tw_write_uint(&w, 0);
    }
    tw_write_str(&w, (tw_span){large, sizeof large});
    for (size_t i = 0; i < count; i++)
        tw_write_raw(&w, form == TW_FORM_TABLE ? SPAN("\x91\x00") : SPAN("\x92\xd4T\x0e\x00"));

    /* A frame that is within the limits gets as far as this writer, which has no room. */
    tw_writer out = tw_writer_on_heap(0, &error);
    tw_expand_frame(written(&w), schema->limits, &out);
    free(out.start);
    free(w.start);
    return error;
}

TEST(shared_bytes_are_measured_before_they_are_copied)
{
    for (tw_form form = TW_FORM_TABLE; form <= TW_FORM_SHARED; form++) {
        const tw_error within = decode_repeats(form, 505), past = decode_repeats(form, 515);
        assert_error(within, TW_ERR_LIMIT, "larger than the limit of 0 bytes");
        assert_error(past, TW_ERR_LIMIT, "shared references expand past the limit");
    }
}

static bool is_valid(const tw_schema *release, tw_span frame, tw_pace pace)
{
    tw_message message = {.schema = release, .frame = frame, .body = frame};
    tw_verdict verdict = tw_validate(&message, pace, &(tw_error){0});
    tw_message_reset(&message);
    return verdict == TW_VALID;
}

/* Whatever is accepted must be safe to read to its last byte, and to write in each format. */
static void read_all(const tw_schema *release, tw_span frame)
{
    tw_error error = {0};
    tw_message *message = tw_decode(release, frame.data, frame.size, &error);
    assert_true((message != NULL) == (error.status == TW_OK));
    for (tw_format format = TW_FORMAT_PICKLE; message && format <= TW_FORMAT_NATIVE; format++) {
        size_t size;
        tw_free(tw_encode(message, format, &size, &(tw_error){0}));
    }
    tw_free(tw_to_json(tw_root(message), 0, &(tw_error){0}));
    tw_message_free(message);
}

static void damage(const tw_schema *release, tw_span frame)
{
    uint64_t seed = frame.size;
    for (int round = 0; frame.size > 0 && round < 100; round++) {
        size_t size = round % 10 ? frame.size : 1 + next_random(&seed) % frame.size;
        uint8_t *copy = exact_copy(frame.data, size);
        size_t at = next_random(&seed) % frame.size;
        if (at < size)
            copy[at] = (uint8_t)next_random(&seed);
        const tw_span damaged = {copy, size};
        assert_int_equal(is_valid(release, damaged, TW_VALIDATE_QUICKLY),
                         is_valid(release, damaged, TW_VALIDATE_PLAINLY));
        read_all(release, damaged);
        free(copy);
    }
}

static void damage_with_native_form(const tw_schema *release, tw_span frame)
{
    tw_error error = {0};
    tw_message *message = tw_decode(release, frame.data, frame.size, &error);
    size_t size;
    uint8_t *native = tw_encode(message, TW_FORMAT_NATIVE, &size, &error);
    assert_string_equal(error.message, "");
    damage(release, frame);
    damage(release, (tw_span){native, size});
    tw_free(native);
    tw_message_free(message);
}

TEST(a_damaged_frame_is_refused_or_safe_and_both_paces_agree)
{
    each_fixture_frame(damage_with_native_form);
}

TEST(both_paces_agree_on_each_change_to_long_runs)
{
    tw_error error = {0};
    tw_message *message = from_json(
        "Job",
        "{'rows': [[], [], [], [], [], [], [], [], [1, 2, 3, 4, 5, 6, 7, 8, 9, -1, 200, 300, "
        "70000],"
        " [1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5, 6, 7, 8]], 'note': 'long enough for the margin'}",
        &error);
    size_t size;
    uint8_t *frame = tw_encode(message, TW_FORMAT_MSGPACK, &size, &error);
    assert_true(is_valid(schema, (tw_span){frame, size}, TW_VALIDATE_QUICKLY));
    for (size_t at = 0; at < size; at++) {
        for (int byte = 0; byte <= UINT8_MAX; byte++) {
            frame[at]++;
            assert_int_equal(is_valid(schema, (tw_span){frame, size}, TW_VALIDATE_QUICKLY),
                             is_valid(schema, (tw_span){frame, size}, TW_VALIDATE_PLAINLY));
        }
    }
    tw_free(frame);
    tw_message_free(message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_type_is_named_with_its_path_and_offset),
        cmocka_unit_test(what_is_no_message_of_the_schema_is_refused),
        cmocka_unit_test(a_stock_frame_may_have_what_a_newer_or_laxer_sender_writes),
        cmocka_unit_test(the_limits_are_those_of_the_schema),
        cmocka_unit_test(references_cannot_expand_without_bound),
        cmocka_unit_test(a_shared_value_needs_its_flag_in_the_header),
        cmocka_unit_test(unwrapping_a_shared_value_makes_no_new_form),
        cmocka_unit_test(shared_bytes_are_measured_before_they_are_copied),
        cmocka_unit_test(a_damaged_frame_is_refused_or_safe_and_both_paces_agree),
        cmocka_unit_test(both_paces_agree_on_each_change_to_long_runs),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
