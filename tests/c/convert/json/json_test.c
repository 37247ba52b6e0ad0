#include "messages.h"

TEST(what_json_lacks_survives_it)
{
    static const char *const values[] = {
        "{'$float':'nan'}",
        "{'$float':'-inf'}",
        "{'$int':'0xffffffffffffffff'}",
        "{'$int':'-0x8000000000000001'}",
        "{'$int':'0x100000000000000000000000000000000'}",
        "[{'$bytes':''},{'$bytes':'AA=='},{'$bytearray':'AAE='},{'$text':'7aCA'}]",
        "{'$set':[{'$frozenset':[{'$tuple':[]}]}]}",
        "{'$dict':[['$tuple',1],[null,2]]}",
        "{'$array':'h','data':'AQACAA=='}",
        "{'$ndarray':'|u1','shape':[1,3],'data':'AQID'}",
        "['a\\u0000b',{'$type':'Pen','ink':'AQID','width':0.5}]",
    };
    for (size_t i = 0; i < TW_COUNT(values); i++) {
        tw_error error = {0};
        tw_message *message = from_json(NULL, values[i], &error);
        assert_string_equal(error.message, "");
        assert_json(tw_root(message), values[i]);
        tw_message_free(message);
    }
}

TEST(the_type_can_come_from_the_json_after_a_byte_order_mark)
{
    tw_message *message =
        from_json(NULL, "\xef\xbb\xbf{'rows': [], '$type': 'Job'}", &(tw_error){0});
    assert_true(tw_message_is(message, "Job"));
    tw_message_free(message);
}

TEST(bad_json_is_named_with_its_place)
{
    static const char *const cases[][2] = {
        {"{'rows': [],\n'note': }", "line 2"},
        {"[]", "Job: expected Job, got a list"},
        {"{'rows': [[1.5]]}", "Job.rows[0][0]: expected int, got a float"},
        {"{'rows': [], 'ids': [1, 'a']}", "Job.ids[1]: a token id must be"},
        {"{'rows': [], 'pen': {'ink': 'A'}}", "Job.pen.ink: expected bytes in base64"},
        {"{'rows': [], 'extra': {'$int': '12'}}", "Job.extra: \"$int\" must be"},
        {"{'rows': [], 'extra': {'$tensor': 'int8', 'shape': [2], 'data': 'AA=='}}", "do not fit"},
        {"{'$type': 'Pen', 'ink': ''}", "expected Job, got t.Pen"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_error error = {0};
        assert_null(from_json("Job", cases[i][0], &error));
        assert_error(error, error.status, cases[i][1]);
    }
}

TEST(an_unknown_type_has_no_json_schema)
{
    tw_error error = {0};
    char *text = tw_json_schema(schema, "Job", &error);
    assert_non_null(strstr(text, "\"#/$defs/Pen\""));
    tw_free(text);
    assert_null(tw_openapi(schema, (const char *const[]){"Job", "Nope"}, 2, &error));
    assert_error(error, TW_ERR_SCHEMA, "Nope");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_json_lacks_survives_it),
        cmocka_unit_test(the_type_can_come_from_the_json_after_a_byte_order_mark),
        cmocka_unit_test(bad_json_is_named_with_its_place),
        cmocka_unit_test(an_unknown_type_has_no_json_schema),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
