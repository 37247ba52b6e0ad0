#include "messages.h"

static tw_builder *begin_job(void)
{
    tw_builder *b = tw_builder_new(schema, "Job");
    tw_begin_list(b, "rows");
    tw_end(b);
    return b;
}

static void assert_refused(tw_builder *b, tw_status status, const char *words)
{
    tw_error error = {0};
    assert_null(tw_builder_finish(b, &error));
    assert_error(error, status, words);
}

TEST(fields_come_in_any_order_and_the_rest_take_their_defaults)
{
    tw_builder *b = begin_job();
    tw_put_str(b, "note", "first");
    tw_begin_dict(b, "pen");
    tw_put_int(b, "width", 2);
    tw_put_bytes(b, "ink", "ab", 2);
    tw_end(b);
    tw_put_tokens(b, "ids", (tw_tokens){(const int64_t[]){5, 6}, 2});
    tw_put_str(b, "note", "later");
    tw_message *message = tw_builder_finish(b, &(tw_error){0});
    assert_json(tw_root(message), "{'rows':[],'ids':[5,6],'stats':null,'pen':{'ink':'YWI=',"
                                  "'width':2.0},'mood':2,'note':'later','extra':null}");
    tw_message_free(message);
}

TEST(undeclared_values_keep_their_kinds_in_pickle_and_in_a_wrapper)
{
    const float elements[] = {1, 2};
    tw_builder *b = begin_job();
    tw_begin_object(b, "stats", "m.Stats");
    tw_put_int(b, NULL, 3);
    tw_begin_tuple(b, NULL);
    tw_put_tensor(b, NULL,
                  &(tw_tensor){TW_VALUE_TENSOR, .dtype = {"float32", 7}, .ndim = 1, .shape = {2},
                               .data = {(const uint8_t *)elements, sizeof elements}});
    tw_end(b);
    tw_end(b);
    tw_error error = {0};
    tw_message *built = tw_builder_finish(b, &error);

    for (tw_format format = TW_FORMAT_PICKLE; format <= TW_FORMAT_NATIVE; format++) {
        size_t size;
        uint8_t *frame = tw_encode(built, format, &size, &error);
        tw_message *message = decode((tw_span){frame, size});
        assert_int_equal(tw_message_format(message), format);
        assert_json(tw_get(tw_root(message), "stats"),
                    "{'$class':'m.Stats','$state':{'$dict':[[3,{'$tuple':[{'$tensor':'float32',"
                    "'shape':[2],'data':'AACAPwAAAEA='}]}]]}}");
        tw_message_free(message);
        tw_free(frame);
    }
    tw_message_free(built);
}

TEST(what_breaks_the_schema_is_named)
{
    assert_refused(tw_builder_new(schema, "Nope"), TW_ERR_SCHEMA, "no type \"Nope\"");
    assert_refused(tw_builder_new(schema, "Job"), TW_ERR_SCHEMA,
                   "Job.rows: this field is required");

    tw_builder *b = begin_job();
    tw_put_int(b, "nope", 1);
    assert_refused(b, TW_ERR_SCHEMA, "Job.nope: Job has no such field in schema test");

    b = begin_job();
    tw_begin_dict(b, "pen");
    tw_put_str(b, "ink", "text");
    tw_end(b);
    assert_refused(b, TW_ERR_TYPE, "Job.pen.ink: expected bytes, got a string");

    b = begin_job();
    tw_put_int(b, "mood", 9);
    assert_refused(b, TW_ERR_TYPE, "Job.mood: expected Mood");

    b = begin_job();
    tw_put_str(b, "note", "\xff");
    assert_refused(b, TW_ERR_MALFORMED, "Job.note: text is not UTF-8");
}

TEST(the_first_misuse_is_the_error)
{
    tw_builder *b = begin_job();
    tw_end(b);
    tw_put_int(b, "nope", 1);
    assert_refused(b, TW_ERR_ARGUMENT, "nothing open");

    b = begin_job();
    tw_begin_list(b, "extra");
    assert_refused(b, TW_ERR_ARGUMENT, "not closed");

    b = begin_job();
    tw_put_int(b, NULL, 1);
    assert_refused(b, TW_ERR_ARGUMENT, "no value");

    assert_refused(tw_builder_new(schema, NULL), TW_ERR_ARGUMENT, "no value was put");
}

TEST(stock_msgpack_refuses_what_it_cannot_carry)
{
    tw_error error = {0};
    tw_message *message =
        from_json("Job", "{'rows': [], 'extra': [{'$int': '0x10000000000000000'}]}", &error);
    size_t size;
    assert_null(tw_encode(message, TW_FORMAT_MSGPACK, &size, &error));
    assert_error(error, TW_ERR_UNSUPPORTED, "Job.extra[0]: stock msgpack cannot carry an integer");
    tw_message_free(message);
}

/* Field by field, so that nothing of the frame is passed through as it is, but its pickles. */
static void rebuild(const tw_schema *release, tw_span frame)
{
    tw_error error = {0};
    tw_message *original = tw_decode(release, frame.data, frame.size, &error);
    tw_builder *b = tw_builder_new(release, tw_type_name(tw_message_type(original)));
    tw_put_all(b, tw_root(original));
    tw_message *copy = tw_builder_finish(b, &error);
    char *before = tw_to_json(tw_root(original), 0, &error);
    char *after = tw_to_json(tw_root(copy), 0, &error);
    assert_string_equal(error.message, "");
    assert_string_equal(after, before);
    tw_free(before);
    tw_free(after);
    tw_message_free(copy);
    tw_message_free(original);
}

TEST(a_real_message_can_be_copied_into_a_builder)
{
    each_fixture_frame(rebuild);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_come_in_any_order_and_the_rest_take_their_defaults),
        cmocka_unit_test(undeclared_values_keep_their_kinds_in_pickle_and_in_a_wrapper),
        cmocka_unit_test(what_breaks_the_schema_is_named),
        cmocka_unit_test(the_first_misuse_is_the_error),
        cmocka_unit_test(stock_msgpack_refuses_what_it_cannot_carry),
        cmocka_unit_test(a_real_message_can_be_copied_into_a_builder),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
