#include "sglang/protocol/profile.h"

#include "schema/schema.h"
#include "sglang/frames.h"

static tw_profile profile_of(const char *schema_name, const char *release)
{
    tw_error error = {0};
    tw_profile profile;
    tw_schema *schema = tw_schema_load(schema_name, &error);
    assert_non_null(schema);
    assert_true(tw_profile_init(&profile, release, schema->records, schema->record_count, &error));
    tw_schema_free(schema);
    return profile;
}

TEST(the_messages_of_each_release_lead_to_its_own_facts)
{
    assert_true(tw_release_count > 1);
    for (size_t i = 0; i < tw_release_count; i++) {
        const char *name = tw_releases[i].name;
        const tw_profile by_name = profile_of(name, name), by_messages = profile_of(name, NULL);
        assert_memory_equal(&by_name, &by_messages, sizeof by_name);
    }
}

TEST(a_named_release_decides_all_but_what_the_messages_show)
{
    assert_true(profile_of("1.0.1", NULL).aborts_go_to_every_rank);
    assert_false(profile_of("1.0.1", "0.5.23").aborts_go_to_every_rank);
    assert_true(profile_of("1.0.1", "0.5.23").retiring_ranks_drain);
    assert_false(profile_of("0.5.23", "1.0.1").retiring_ranks_drain);
}

TEST(messages_older_than_any_release_get_the_oldest_facts)
{
    const tw_profile profile = profile_of("0.5.15", NULL);
    assert_memory_equal(&profile, &tw_releases[0].facts, sizeof profile);
}

TEST(an_unknown_release_is_refused)
{
    tw_error error = {0};
    assert_false(tw_profile_init(&(tw_profile){0}, "0.4", NULL, 0, &error));
    assert_says(error.message, "'0.4' is not a known release");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_messages_of_each_release_lead_to_its_own_facts),
        cmocka_unit_test(a_named_release_decides_all_but_what_the_messages_show),
        cmocka_unit_test(messages_older_than_any_release_get_the_oldest_facts),
        cmocka_unit_test(an_unknown_release_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
