#include "sglang/routers/early_aborts.h"

#include <stdio.h>

#include "sglang/frames.h"

#define LIFETIME TW_EARLY_ABORT_LIFETIME_NS

TEST(an_abort_is_taken_once_within_its_lifetime)
{
    tw_early_aborts aborts = {0};
    assert_true(tw_early_aborts_add(&aborts, tw_span_of("expires"), 0));
    assert_true(tw_early_aborts_add(&aborts, tw_span_of("lasts"), LIFETIME - 1));

    assert_false(tw_early_aborts_take(&aborts, tw_span_of("expires"), LIFETIME));
    assert_true(tw_early_aborts_take(&aborts, tw_span_of("lasts"), 2 * LIFETIME - 2));
    assert_false(tw_early_aborts_take(&aborts, tw_span_of("lasts"), 2 * LIFETIME - 2));
    tw_early_aborts_reset(&aborts);
}

TEST(a_storm_of_aborts_is_remembered_and_then_freed)
{
    tw_early_aborts aborts = {0};
    char rid[32];
    for (int i = 0; i < 4000; i++) {
        (void)snprintf(rid, sizeof rid, "%0*d", i % 2000 % 20, i % 2000);
        assert_true(i < 2000 ? tw_early_aborts_add(&aborts, tw_span_of(rid), 0)
                             : tw_early_aborts_take(&aborts, tw_span_of(rid), 1));
    }
    for (uint64_t now = LIFETIME; now <= 2 * LIFETIME; now += LIFETIME)
        assert_false(tw_early_aborts_take(&aborts, tw_span_of("other"), now));
    assert_false(tw_early_aborts_any(&aborts));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_abort_is_taken_once_within_its_lifetime),
        cmocka_unit_test(a_storm_of_aborts_is_remembered_and_then_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
