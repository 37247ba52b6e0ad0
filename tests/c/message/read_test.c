#include "messages.h"

#define JOB "\xa3Job"
#define WRAPPER "\x92\xadPickleWrapper\xc4"

static void assert_read_failed(tw_message *message, tw_status status, const char *words)
{
    tw_error error = {0};
    assert_false(tw_message_check(message, &error));
    assert_error(error, status, words);
}

TEST(token_ids_are_read_in_place_at_any_alignment)
{
    const tw_span frame = SPAN("\x93" JOB "\x90\x92\xa1q\xc4\x08\x02\x01\0\0\0\0\0\0");
    for (size_t shift = 0; shift < sizeof(int64_t); shift++) {
        uint8_t memory[64];
        memcpy(memory + shift, frame.data, frame.size);
        tw_message *message = decode((tw_span){memory + shift, frame.size});
        tw_tokens ids = tw_as_tokens(tw_get(tw_root(message), "ids"));
        assert_ptr_equal(ids.data, memory + shift + frame.size - 8);
        assert_int_equal(ids.count, 1);
        assert_int_equal(tw_token_at(ids, 0), 0x102);
        tw_message_free(message);
    }
}

TEST(fields_that_a_stock_sender_left_out_read_as_their_defaults)
{
    tw_message *message = decode(SPAN("\x95" JOB "\x90\xc0\xc0\x81\xa3ink\xc4\x01!"));
    tw_value job = tw_root(message);
    assert_true(tw_text_is(tw_as_str(tw_get(job, "note")), "hi"));
    assert_int_equal(tw_as_int(tw_get(job, "mood")), 2);
    assert_true(tw_as_float(tw_get(tw_get(job, "pen"), "width")) == 0.5);
    assert_int_equal(tw_length(job), 7);
    assert_true(tw_message_check(message, &(tw_error){0}));
    tw_message_free(message);
}

TEST(the_first_failed_read_is_kept_with_its_path_and_offset)
{
    tw_message *message = decode(SPAN("\x92" JOB "\x92\x90\x91\x07"));
    tw_value rows = tw_get(tw_root(message), "rows");
    assert_int_equal(tw_as_str(tw_at(tw_at(rows, 1), 0)).size, 0);
    assert_int_equal(tw_as_int(tw_get(tw_at(rows, 5), "x")), 0);
    assert_read_failed(message, TW_ERR_TYPE,
                       "Job.rows[1][0]: expected a string, got an integer (at byte 8)");

    assert_int_equal(tw_kind_of(tw_find(tw_root(message), "nope")), TW_VALUE_ABSENT);
    assert_true(tw_message_check(message, &(tw_error){0}));
    assert_int_equal(tw_kind_of(tw_get(tw_root(message), "nope")), TW_VALUE_ABSENT);
    assert_read_failed(message, TW_ERR_SCHEMA, "Job has no \"nope\"");
    tw_message_free(message);
}

TEST(a_wrapped_pickle_reads_as_its_data)
{
    /* m.C with the attribute n = 7 */
    tw_message *message = decode(SPAN("\x94" JOB "\x90\xc0" WRAPPER "\x12\x80\x02"
                                      "cm\nC\n)\x81}\x8c\x01nK\x07sb."));
    tw_value stats = tw_get(tw_root(message), "stats");
    assert_true(tw_text_is(tw_class_of(stats), "m.C"));
    assert_int_equal(tw_as_int(tw_get(stats, "n")), 7);
    assert_int_equal(tw_kind_of(tw_state_of(stats)), TW_VALUE_DICT);
    assert_false(tw_as_bool(tw_get(stats, "n")));
    assert_read_failed(message, TW_ERR_TYPE, "Job.stats.n: expected a boolean");
    tw_message_free(message);
}

TEST(a_bad_wrapped_pickle_fails_only_its_own_read)
{
    const tw_span frame = SPAN("\x98" JOB "\x90\xc0" WRAPPER "\x03\x80\x02?\xc0\x01\xa0\xc0");
    tw_message *message = decode(frame);
    size_t size;
    uint8_t *again = tw_encode(message, TW_FORMAT_MSGPACK, &size, &(tw_error){0});
    assert_span_equal(((tw_span){again, size}), frame);
    assert_false(tw_is_set(tw_get(tw_root(message), "stats")));
    assert_read_failed(message, TW_ERR_UNSUPPORTED, "Job.stats: pickle opcode 0x3f");
    tw_free(again);
    tw_message_free(message);
}

TEST(a_wrapped_frame_is_the_value_in_it)
{
    tw_message *message = decode(SPAN(WRAPPER "\x06\x80\x02\x8c\x01x."));
    assert_null(tw_message_type(message));
    assert_true(tw_text_is(tw_as_str(tw_root(message)), "x"));
    tw_message_free(message);
}

TEST(an_integer_that_does_not_fit_is_an_error)
{
    tw_message *message = decode(SPAN("\xcf\xff\xff\xff\xff\xff\xff\xff\xff"));
    assert_true(tw_as_uint(tw_root(message)) == UINT64_MAX);
    assert_int_equal(tw_as_int(tw_root(message)), 0);
    assert_read_failed(message, TW_ERR_TYPE, "does not fit");
    tw_message_free(message);
}

TEST(the_values_of_no_message_read_as_nothing)
{
    tw_value nothing = tw_root(NULL);
    tw_tensor tensor;
    assert_int_equal(tw_as_int(tw_at(tw_get(nothing, "x"), 0)), 0);
    assert_int_equal(tw_as_tokens(nothing).count + tw_length(nothing), 0);
    assert_false(tw_as_tensor(nothing, &tensor));
}

TEST(a_column_is_read_into_an_array_that_has_room_for_it)
{
    tw_error error = {0};
    tw_message *message = from_json(NULL, "[[true, false], [1, 2.5], ['a', null], null]", &error);
    tw_value columns[4];
    bool flags[2];
    double reals[2];
    tw_text texts[2];
    int64_t ints[2] = {-1, -1};
    assert_int_equal(tw_read_values(tw_root(message), columns, 4), 4);
    assert_int_equal(tw_read_bools(columns[0], flags, 2), 2);
    assert_int_equal(tw_read_floats(columns[1], reals, 2), 2);
    assert_int_equal(tw_read_texts(columns[2], texts, 2), 2);
    assert_int_equal(tw_read_ints(columns[3], ints, 2), 0);
    assert_true(flags[0] && !flags[1] && reals[0] == 1 && reals[1] == 2.5);
    assert_true(texts[0].size == 1 && texts[0].data[0] == 'a' && !texts[1].data);
    assert_true(tw_message_check(message, &error));

    assert_int_equal(tw_read_ints(columns[1], ints, 1), 0);
    assert_int_equal(ints[0], -1);
    assert_false(tw_message_check(message, &error));
    assert_error(error, TW_ERR_ARGUMENT, "there are 2 items, and room for 1");

    tw_error_clear(&error);
    assert_int_equal(tw_read_ints(columns[1], ints, 2), 2);
    assert_false(tw_message_check(message, &error));
    assert_error(error, TW_ERR_TYPE, "[1][1]: expected an integer, got a float");
    tw_message_free(message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_column_is_read_into_an_array_that_has_room_for_it),
        cmocka_unit_test(token_ids_are_read_in_place_at_any_alignment),
        cmocka_unit_test(fields_that_a_stock_sender_left_out_read_as_their_defaults),
        cmocka_unit_test(the_first_failed_read_is_kept_with_its_path_and_offset),
        cmocka_unit_test(a_wrapped_pickle_reads_as_its_data),
        cmocka_unit_test(a_bad_wrapped_pickle_fails_only_its_own_read),
        cmocka_unit_test(a_wrapped_frame_is_the_value_in_it),
        cmocka_unit_test(an_integer_that_does_not_fit_is_an_error),
        cmocka_unit_test(the_values_of_no_message_read_as_nothing),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
