#include "messages.h"

static const int64_t ids[] = {7, 8, 9};

/* Three rows, with the ids {7, 8}, {} and {9} if the offsets are the right ones. */
static tw_message *batch_of(const tw_schema *release, const int64_t offsets[4])
{
    const tw_type *type = tw_schema_find(release, "BatchStrOutput");
    tw_builder *b = tw_builder_new(release, "BatchStrOutput");
    for (size_t i = 0; tw_type_field(type, i); i++) {
        const tw_field *field = tw_type_field(type, i);
        if (strcmp(field->name, "output_ids") == 0)
            tw_put_token_lists(b, field->name, (tw_tokens[]){{ids, 2}, {ids, 0}, {ids + 2, 1}}, 3);
        else if (strcmp(field->name, "output_ids_flat") == 0)
            tw_put_tokens(b, field->name, (tw_tokens){ids, 3});
        else if (strcmp(field->name, "output_ids_offsets") == 0)
            tw_put_ints(b, field->name, offsets, 4);
        else if (field->required)
            tw_put_nones(b, field->name, 0);
    }
    tw_error error = {0};
    tw_message *message = tw_builder_finish(b, &error);
    assert_string_equal(error.message, "");
    return message;
}

static void assert_failed(tw_message *message, tw_status status, const char *words)
{
    tw_error error = {0};
    assert_false(tw_message_check(message, &error));
    assert_error(error, status, words);
}

TEST(a_rows_tokens_read_alike_in_every_release)
{
    for (size_t i = 0; tw_schema_builtin(i); i++) {
        tw_schema *release = tw_schema_load(tw_schema_builtin(i), &(tw_error){0});
        tw_message *message = batch_of(release, (int64_t[]){0, 2, 2, 3});
        const tw_value batch = tw_root(message);
        tw_tokens rows[3];
        assert_int_equal(tw_read_row_tokens(batch, rows, 3), 3);
        for (size_t row = 0, next = 0; row < 3; row++) {
            const tw_tokens alone = tw_row_tokens(batch, row);
            assert_int_equal(rows[row].count, ((size_t[]){2, 0, 1})[row]);
            assert_int_equal(alone.count, rows[row].count);
            for (size_t k = 0; k < alone.count; k++, next++) {
                assert_int_equal(tw_token_at(alone, k), ids[next]);
                assert_int_equal(tw_token_at(rows[row], k), ids[next]);
            }
        }
        assert_true(tw_message_check(message, &(tw_error){0}));

        assert_int_equal(tw_row_tokens(batch, 3).count, 0);
        assert_failed(message, TW_ERR_ARGUMENT, "there is no item");
        assert_int_equal(tw_read_row_tokens(batch, rows, 2), 0);
        assert_failed(message, TW_ERR_ARGUMENT, "and room for 2");
        tw_message_free(message);
        tw_schema_free(release);
    }
}

TEST(offsets_outside_the_ids_are_an_error)
{
    tw_schema *release = tw_schema_load("1.0.1", &(tw_error){0});
    tw_message *message = batch_of(release, (int64_t[]){2, 0, 4, -1});
    for (size_t row = 0; row < 3; row++) {
        assert_int_equal(tw_row_tokens(tw_root(message), row).count, 0);
        assert_failed(message, row < 2 ? TW_ERR_MALFORMED : TW_ERR_TYPE, "output_ids_offsets[");
    }
    tw_message_free(message);
    tw_schema_free(release);
}

TEST(reading_a_member_that_the_release_lacks_names_it)
{
    tw_schema *release = tw_schema_load("1.0.1", &(tw_error){0});
    tw_message *message = batch_of(release, (int64_t[]){0, 2, 2, 3});
    tw_batch_str_output batch;
    assert_true(tw_batch_str_output_read(tw_root(message), &batch));
    assert_false(tw_is_set(batch.output_ids));
    assert_true(tw_message_check(message, &(tw_error){0}));

    const char *words = "schema 1.0.1 has no field output_ids";
    (void)tw_as_tokens(tw_at(batch.output_ids, 0));
    assert_failed(message, TW_ERR_SCHEMA, words);
    (void)tw_length(batch.output_ids);
    assert_failed(message, TW_ERR_SCHEMA, words);
    (void)tw_find(batch.output_ids, "key");
    assert_failed(message, TW_ERR_SCHEMA, words);
    (void)tw_read_token_lists(batch.output_ids, NULL, 0);
    assert_failed(message, TW_ERR_SCHEMA, words);
    tw_message_free(message);
    tw_schema_free(release);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rows_tokens_read_alike_in_every_release),
        cmocka_unit_test(offsets_outside_the_ids_are_an_error),
        cmocka_unit_test(reading_a_member_that_the_release_lacks_names_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
