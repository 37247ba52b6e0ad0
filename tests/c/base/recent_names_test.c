#include "base/recent_names.h"

#include "support.h"

enum {
    KEEP = 10,
};

static tw_span name_of(const uint64_t *number)
{
    return (tw_span){(const uint8_t *)number, sizeof *number};
}

TEST(the_last_names_are_kept_and_old_ones_are_forgotten)
{
    tw_recent_names names = {0};
    for (uint64_t added = 0; added < 100; added++) {
        tw_recent_names_add(&names, name_of(&added), KEEP)->number = added;
        for (uint64_t old = 0; old <= added; old++) {
            const tw_named *entry = tw_recent_names_find(&names, name_of(&old));
            assert_true(entry ? entry->number == old && (added - old) / 2 < KEEP
                              : added - old >= KEEP);
        }
    }
    tw_recent_names_reset(&names);
}

TEST(long_names_are_forgotten_sooner_and_the_latest_entry_wins)
{
    static uint8_t bytes[256 * KEEP + 1];
    tw_recent_names names = {0};
    tw_recent_names_add(&names, tw_span_of("first"), KEEP);
    tw_recent_names_add(&names, tw_span_of("twice"), KEEP)->number = 1;
    tw_recent_names_add(&names, (tw_span){bytes, sizeof bytes}, KEEP);
    tw_recent_names_add(&names, tw_span_of("twice"), KEEP)->number = 2;
    assert_int_equal(tw_recent_names_find(&names, tw_span_of("twice"))->number, 2);

    tw_recent_names_add(&names, (tw_span){bytes, sizeof bytes - 1}, KEEP);
    tw_recent_names_add(&names, tw_span_of("last"), KEEP);
    assert_null(tw_recent_names_find(&names, tw_span_of("first")));
    tw_recent_names_reset(&names);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_names_are_kept_and_old_ones_are_forgotten),
        cmocka_unit_test(long_names_are_forgotten_sooner_and_the_latest_entry_wins),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
