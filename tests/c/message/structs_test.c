#include "messages.h"

static const int64_t prompt[] = {4, 5};

static tw_tokenized_generate_req_input request_with(const tw_sampling_params *params)
{
    return (tw_tokenized_generate_req_input){
        .rid = tw_str("r"),
        .input_ids = tw_ids(prompt, TW_COUNT(prompt)),
        .sampling_params = params,
        .stream = tw_bool(true),
        .return_logprob = tw_bool(false),
        .logprob_start_len = tw_int(-1),
        .top_logprobs_num = tw_int(0),
    };
}

TEST(one_struct_serves_every_built_in_release)
{
    const tw_sampling_params params = {.top_p = tw_float(0.25), .max_new_tokens = {TW_NONE, 0}};
    const tw_tokenized_generate_req_input request = request_with(&params);
    size_t count = 0;
    for (; tw_schema_builtin(count); count++) {
        tw_error error = {0};
        tw_schema *release = tw_schema_load(tw_schema_builtin(count), &error);
        tw_message *message = tw_tokenized_generate_req_input_build(release, &request, &error);
        assert_string_equal(error.message, "");

        tw_tokenized_generate_req_input got;
        assert_true(tw_tokenized_generate_req_input_read(tw_root(message), &got));
        assert_int_equal(tw_token_at(got.input_ids.value, 1), 5);
        assert_true(got.sampling_params->top_p.value == 0.25);
        assert_int_equal(got.sampling_params->max_new_tokens.presence, TW_NONE);
        assert_int_equal(got.sampling_params->n.value, 1);
        bool has_salt = strcmp(tw_schema_name(release), "0.5.15") != 0;
        assert_int_equal(got.cache_salt.presence, has_salt ? TW_NONE : TW_UNSET);

        tw_message *again = tw_tokenized_generate_req_input_build(release, &got, &error);
        assert_span_equal(tw_message_frame(again), tw_message_frame(message));
        tw_message_free(again);
        tw_message_free(message);
        tw_schema_free(release);
    }
    assert_int_equal(count, 8);
}

TEST(setting_a_field_that_the_release_lacks_is_an_error)
{
    tw_error error = {0};
    tw_schema *release = tw_schema_load("0.5.18", &error);
    const tw_sampling_params params = {.beam_width = tw_int(2)};
    const tw_tokenized_generate_req_input request = request_with(&params);
    assert_null(tw_tokenized_generate_req_input_build(release, &request, &error));
    assert_error(error, TW_ERR_SCHEMA,
                 "TokenizedGenerateReqInput.sampling_params.beam_width: SamplingParams has no such "
                 "field in schema 0.5.18");
    tw_schema_free(release);
}

TEST(a_mooncake_item_is_built_and_is_not_read_as_another_type)
{
    tw_error error = {0};
    tw_schema *release = tw_schema_load("0.5.18", &error);
    tw_message *url = from_json(NULL, "'file.wav'", &error);
    const tw_mooncake_mm_url_item item = {.url = tw_root(url),
                                          .modality = tw_int(TW_MODALITY_AUDIO)};
    tw_message *message = tw_mooncake_mm_url_item_build(release, &item, &error);
    assert_json(tw_root(message), "{'url':'file.wav','modality':3,'options':{}}");

    tw_abort_req other;
    assert_false(tw_abort_req_read(tw_root(message), &other));
    assert_false(tw_message_check(message, &error));
    assert_error(error, TW_ERR_TYPE, "expected AbortReq, got MooncakeMMUrlItem");
    tw_message_free(message);
    tw_message_free(url);
    tw_schema_free(release);
}

TEST(lists_of_ids_and_strings_are_built_from_c_arrays)
{
    const char *const stops[] = {"END", "\n"};
    for (size_t count = 0; count <= 2; count += 2) {
        const tw_sampling_params params = {
            .stop_token_ids = tw_int_list(count ? prompt : NULL, count),
            .stop = tw_str_list(count ? stops : NULL, count),
        };
        assert_int_equal(tw_kind_of(params.stop), TW_VALUE_ABSENT);
        const tw_tokenized_generate_req_input request = request_with(&params);
        tw_error error = {0};
        tw_schema *release = tw_schema_load("1.0.1", &error);
        tw_message *message = tw_tokenized_generate_req_input_build(release, &request, &error);
        const tw_value built = tw_get(tw_root(message), "sampling_params");
        assert_int_equal(tw_kind_of(tw_get(built, "stop_token_ids")), TW_VALUE_SET);
        assert_json(tw_get(built, "stop"), count ? "['END','\\n']" : "[]");

        int64_t ids[2];
        assert_int_equal(tw_read_ints(tw_get(built, "stop_token_ids"), ids, 2), count);
        assert_memory_equal(ids, prompt, count * sizeof *ids);
        tw_message_free(message);
        tw_schema_free(release);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_struct_serves_every_built_in_release),
        cmocka_unit_test(lists_of_ids_and_strings_are_built_from_c_arrays),
        cmocka_unit_test(setting_a_field_that_the_release_lacks_is_an_error),
        cmocka_unit_test(a_mooncake_item_is_built_and_is_not_read_as_another_type),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
