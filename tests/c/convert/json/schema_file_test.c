#include "messages.h"

#define RECORD(rest) SCHEMA_OF("'t.A': {'kind': 'record', 'module': 't', " rest "}")

TEST(a_type_lists_its_fields)
{
    const tw_type *job = tw_schema_find(schema, "Job");
    assert_ptr_equal(job, tw_schema_find(schema, "t.Job"));
    assert_string_equal(tw_type_field(job, 0)->annotation, "list[list[int]]");
    assert_true(tw_type_field(job, 0)->required);
    assert_false(tw_type_find(job, "note")->required);
    assert_null(tw_type_field(job, 7));
    assert_false(tw_type_is_message(tw_schema_type(schema, 0)));
}

TEST(a_schema_loads_by_release_or_from_a_file)
{
    tw_error error = {0};
    tw_schema *built_in = tw_schema_load("0.5.18", &error);
    tw_schema *file = tw_schema_load(FIXTURES "/../../schemas/0.5.18.json", &error);
    assert_int_equal(tw_type_fingerprint(tw_schema_find(built_in, "BatchStrOutput")),
                     tw_type_fingerprint(tw_schema_find(file, "BatchStrOutput")));
    tw_schema_free(built_in);
    tw_schema_free(file);

    assert_null(tw_schema_load("0.4.0", &error));
    assert_error(error, TW_ERR_SYSTEM, "0.4.0: neither a built-in schema (0.5.15, 0.5.18, ");
}

TEST(a_bad_file_is_refused_with_the_reason)
{
    static const char *const cases[][2] = {
        {"{}", "not a schema file"},
        {"{'format': 2}", "format version 2"},
        {RECORD("'message': 'true', 'fields': []"), "t.A: \"message\" must be true or false"},
        {RECORD("'fields': 3"), "t.A: \"fields\" must be an array"},
        {RECORD("'fields': [{'type': 'int'}]"), "t.A[0]: \"name\" must be a string"},
        {RECORD("'fields': [{'name': 'x', 'type': 'long'}]"),
         "t.A.x: its type is of no known kind"},
        {RECORD("'fields': [{'name': 'x', 'type': {'ref': 't.B'}}]"), "\"t.B\" is not among"},
        {RECORD("'fields': [{'name': 'x', 'type': {'dict': ['int']}}]"), "cannot have 1 members"},
        {RECORD("'fields': [{'name': 'x', 'type': 'int'}, {'name': 'x', 'type': 'int'}]"), "twice"},
        {RECORD("'fields': [{'name': 'x', 'type': 'bytes', 'default': '!'}]"), "base64"},
        {RECORD("'fingerprint': '01', 'fields': []"), "not the one given"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_error error = {0};
        assert_null(parse_schema(cases[i][0], &error));
        assert_error(error, error.status, cases[i][1]);
    }
}

TEST(two_records_cannot_travel_under_one_name)
{
#define FILE_OF(first, second)                                                                     \
    "{'format': 1, 'name': 't', 'buffers': 'ext', 'types': {"                                      \
    "'a.Job': {'kind': 'record', 'module': 'a', 'fields': [], " first "}, "                        \
    "'b.Job': {'kind': 'record', 'module': 'b', 'fields': [], " second "}}}"
    static const char *const refused[] = {
        FILE_OF("'message': true", "'message': true"),
        FILE_OF("'message': true, 'tag': 'T'", "'message': true, 'tag': 'T'"),
        FILE_OF("'message': true, 'tag': 'b.Job'", "'message': false"),
        FILE_OF("'message': false", "'message': true, 'tag': 'a.Job'"),
    };
    static const char *const accepted[] = {
        FILE_OF("'message': false", "'message': true"),
        FILE_OF("'message': true, 'tag': 'T'", "'message': true"),
        FILE_OF("'tag': 'T'", "'tag': 'T'"),
    };
    for (size_t i = 0; i < TW_COUNT(refused); i++) {
        tw_error error = {0};
        assert_null(parse_schema(refused[i], &error));
        assert_error(error, TW_ERR_MALFORMED, "b.Job: it and a.Job would both travel as");
    }
    for (size_t i = 0; i < TW_COUNT(accepted); i++) {
        tw_schema *parsed = parse_schema(accepted[i], &(tw_error){0});
        assert_non_null(parsed);
        tw_schema_free(parsed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_type_lists_its_fields),
        cmocka_unit_test(a_schema_loads_by_release_or_from_a_file),
        cmocka_unit_test(a_bad_file_is_refused_with_the_reason),
        cmocka_unit_test(two_records_cannot_travel_under_one_name),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
