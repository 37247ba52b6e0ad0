#include "sglang/routers/balancer.h"

#include "sglang/frames.h"

enum {
    RANKS = 4,
};

typedef struct server {
    tw_balancer balancer;
    tw_rank ranks[RANKS];
} server;

static tw_balancer *start(server *s, const char *release, tw_balancing settings)
{
    tw_profile profile;
    assert_true(tw_profile_init(&profile, release, NULL, 0, &(tw_error){0}));
    tw_balancer_init(&s->balancer, profile, settings, s->ranks, RANKS);
    return &s->balancer;
}

/* A digit for the rank of each request in turn, or ! for a refusal. */
static void assert_choices(tw_balancer *b, tw_dispatch request, const char *expected)
{
    char chosen[16] = {0};
    for (size_t i = 0, rank; expected[i]; i++) {
        tw_error error = {0};
        chosen[i] = "0123!"[tw_balancer_choose(b, &request, &rank, &error) ? rank : RANKS];
    }
    assert_string_equal(chosen, expected);
}

static const tw_dispatch plain = {0};

TEST(round_robin_passes_over_ranks_that_are_down)
{
    for (size_t i = 0; i < tw_release_count; i++) {
        tw_balancer *b = start(&(server){0}, tw_releases[i].name, (tw_balancing){0});
        tw_balancer_report_status(b, (bool[]){true, false, true, true});
        assert_choices(b, plain, "023023");
        tw_balancer_report_status(b, (bool[RANKS]){false});
        assert_choices(b, plain, "!");
    }
}

TEST(a_pinned_rank_wins_and_takes_no_turn)
{
    tw_balancer *b = start(&(server){0}, "1.0.1", (tw_balancing){.launched = 3});
    assert_choices(b, (tw_dispatch){.pinned = true, .pinned_rank = 2}, "22");
    assert_choices(b, (tw_dispatch){.pinned = true, .pinned_rank = 3}, "!");
    assert_choices(b, (tw_dispatch){.pinned = true, .pinned_rank = -1}, "!");
    assert_choices(b, plain, "0120");
}

TEST(a_missing_room_is_refused_only_by_the_older_rules)
{
    tw_balancing settings = {.method = TW_FOLLOW_BOOTSTRAP_ROOM};
    assert_choices(start(&(server){0}, "0.5.18", settings), plain, "!");
    tw_balancer *b = start(&(server){0}, "1.0.1", settings);
    assert_choices(b, (tw_dispatch){.has_room = true, .room = 7}, "33");
    assert_choices(b, plain, "01");
}

TEST(only_a_new_report_replaces_the_estimate_of_a_load)
{
    tw_balancing settings = {.method = TW_TOTAL_TOKENS, .launched = 2};
    tw_balancer *b = start(&(server){0}, "1.0.1", settings);
    tw_balancer_report_load(b, 0, (tw_load){.timestamp = 1, .tokens = 25});
    assert_choices(b, (tw_dispatch){.tokens = 10}, "1110");
    tw_balancer_report_load(b, 0, (tw_load){.timestamp = 1});
    assert_choices(b, plain, "1");
    tw_balancer_report_load(b, 0, (tw_load){.timestamp = 2});
    assert_choices(b, plain, "0");
}

TEST(health_checks_have_their_own_turn_and_add_no_load)
{
    tw_balancer *b = start(&(server){0}, "1.0.1", (tw_balancing){.method = TW_TOTAL_REQUESTS});
    assert_choices(b, (tw_dispatch){.health_check = true}, "01");
    assert_choices(b, plain, "01230");
}

TEST(draining_ranks_get_control_messages_but_no_requests)
{
    tw_balancer *b = start(&(server){0}, "1.0.1", (tw_balancing){.control_step = 2});
    b->profile.retiring_ranks_drain = true;
    bool chosen[RANKS];
    tw_balancer_drain(b, 2);
    assert_choices(b, plain, "0101");
    tw_balancer_control_ranks(b, chosen);
    assert_memory_equal(chosen, ((bool[]){true, false, true, false}), sizeof chosen);

    tw_error error = {0};
    assert_true(tw_balancer_scale(b, 3, 1, false, &error));
    assert_choices(b, plain, "0120");
    assert_false(tw_balancer_scale(b, 3, 2, true, &error));
    assert_says(error.message, "there are 4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(round_robin_passes_over_ranks_that_are_down),
        cmocka_unit_test(a_pinned_rank_wins_and_takes_no_turn),
        cmocka_unit_test(a_missing_room_is_refused_only_by_the_older_rules),
        cmocka_unit_test(only_a_new_report_replaces_the_estimate_of_a_load),
        cmocka_unit_test(health_checks_have_their_own_turn_and_add_no_load),
        cmocka_unit_test(draining_ranks_get_control_messages_but_no_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
