/* tests/library/test_sampling.py holds the rules themselves to SGLang's. */
#include "messages.h"

static size_t count_bytes(__attribute__((unused)) void *user, tw_text text)
{
    return text.size;
}

static tw_message *normalize(const tw_schema *release, const char *params, tw_error *error)
{
    tw_message *raw =
        tw_from_json(release, "SamplingParams", quoted(params), strlen(params), error);
    tw_message *normalized = tw_normalize_sampling(raw, 100, count_bytes, NULL, error);
    tw_message_free(raw);
    return normalized;
}

TEST(normalizing_twice_changes_nothing_in_any_release)
{
    for (size_t i = 0; tw_schema_builtin(i); i++) {
        tw_error error = {0};
        tw_schema *release = tw_schema_load(tw_schema_builtin(i), &error);
        tw_message *once = normalize(release, "{'stop': 'end', 'stop_regex': '(a|bc){3}'}", &error);
        tw_message *twice = tw_normalize_sampling(once, 100, count_bytes, NULL, &error);
        assert_json(tw_get(tw_root(once), "stop_strs"), "['end']");
        assert_json(tw_get(tw_root(once), "stop_regex_max_len"), "6");
        assert_span_equal(tw_message_frame(twice), tw_message_frame(once));
        tw_message_free(twice);
        tw_message_free(once);
        tw_schema_free(release);
    }
}

TEST(a_refusal_names_the_parameter)
{
    static const char *const cases[][2] = {
        {"{'top_p': {'$float': 'nan'}}", "sampling_params.top_p must be in (0, 1]"},
        {"{'stop_regex': '(a'}", "stop_regex has a ( that is not closed"},
        {"{'logit_bias': {'1': 1e31}}", "logit_bias must be within"},
        {"{'custom_params': {'__sglang_reasoning_end_token_ids': [100]}}", "custom_params must"},
    };
    tw_schema *release = tw_schema_load("1.0.1", &(tw_error){0});
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_error error = {0};
        assert_null(normalize(release, cases[i][0], &error));
        assert_error(error, TW_ERR_ARGUMENT, cases[i][1]);
    }
    tw_schema_free(release);
}

TEST(a_message_without_parameters_is_refused)
{
    tw_error error = {0};
    tw_message *job = from_json("Job", "{'rows': []}", &error);
    assert_null(tw_normalize_sampling(job, 100, NULL, NULL, &error));
    assert_error(error, TW_ERR_ARGUMENT, "Job has no sampling parameters");
    tw_message_free(job);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(normalizing_twice_changes_nothing_in_any_release),
        cmocka_unit_test(a_refusal_names_the_parameter),
        cmocka_unit_test(a_message_without_parameters_is_refused),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
