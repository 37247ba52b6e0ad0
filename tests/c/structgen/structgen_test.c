#include "structgen/structgen.h"

#include "messages.h"
#include "structgen/names.h"

TEST(names_become_identifiers)
{
    assert_string_equal(tw_snake_case("tw", "BatchTokenIDOutput").text, "tw_batch_token_id_output");
    assert_string_equal(tw_snake_case("tw", "LoadLoRAAdapter").text, "tw_load_lora_adapter");
    assert_string_equal(tw_member_name("default").text, "default_");
    assert_string_equal(tw_member_name("2-d").text, "_2_d");
}

TEST(a_field_whose_type_differs_between_schemas_is_a_value)
{
    tw_schema *newer = parse_schema(
        SCHEMA_OF("'t.Job': {'kind': 'record', 'module': 't', 'fields': ["
                  "{'name': 'note', 'type': 'int'}, {'name': 'ids', 'type': 'array'}]}"),
        &(tw_error){0});
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    tw_generate_structs((const tw_schema *const[]){schema, newer}, 2, "my", out);
    assert_int_equal(fclose(out), 0);

    assert_non_null(strstr(text, "struct my_job {\n    tw_value note;"));
    assert_non_null(strstr(text, "tw_opt_tokens ids;"));
    assert_non_null(strstr(text, "const my_pen *pen; /* Pen | None; only in test */"));
    assert_non_null(strstr(text, "#define MY_MOOD_DOWN (2)"));
    free(text);
    tw_schema_free(newer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_become_identifiers),
        cmocka_unit_test(a_field_whose_type_differs_between_schemas_is_a_value),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
