#include "cli/verdict.h"

#include <stdio.h>

#include "support.h"

enum {
    HTTP,
    DETOKENIZER,
    SCHEDULER,
    ROUTER,
    PROCESS_COUNT,
};

typedef struct fixture {
    process processes[PROCESS_COUNT];
    process_load loads[PROCESS_COUNT];
    tw_stats stats;
    server_load server;
} fixture;

static void set_loop(process_load *load, double running, double waiting)
{
    load->cpu = load->loop = running;
    load->waiting = waiting;
}

/* A server in pickle mode that its GPU limits. The pids are 100 and up. */
static fixture *bound_by_its_gpu(void)
{
    static const role roles[] = {ROLE_HTTP, ROLE_DETOKENIZER, ROLE_SCHEDULER, ROLE_ROUTER};
    static const double shares[] = {0.45, 0.1, 1, 0.05};
    static fixture f;
    f = (fixture){.server = {f.processes, "off", .processes = f.loads, .count = PROCESS_COUNT}};
    for (int i = 0; i < PROCESS_COUNT; i++) {
        f.processes[i] = (process){.pid = 100 + i, .role = roles[i]};
        f.loads[i] = (process_load){&f.processes[i], .is_measured = true, .messages_per_s = 150};
        set_loop(&f.loads[i], shares[i], 0);
    }
    return &f;
}

static void make_native(fixture *f, const char *part, const char *state)
{
    f->server.mode = "native";
    f->processes[HTTP].stats = &f->stats;
    (void)snprintf(f->stats.parts[3].name, sizeof f->stats.parts[3].name, "%s", part);
    (void)snprintf(f->stats.parts[3].state, sizeof f->stats.parts[3].state, "%s", state);
}

#define assert_verdict(f, expected, words)                                                         \
    do {                                                                                           \
        const verdict v_ = judge(&(f)->server);                                                    \
        assert_string_equal(v_.word, expected);                                                    \
        if (!strstr(v_.advice, words))                                                             \
            fail_msg("\"%s\" does not say \"%s\"", v_.advice, words);                              \
    } while (0)

TEST(a_scheduler_that_fills_its_core_promises_no_gain)
{
    fixture *f = bound_by_its_gpu();
    assert_verdict(f, "neither",
                   "45% of the time. No gain in throughput is to be expected from native");
    make_native(f, "streams", "native");
    assert_verdict(f, "neither", "No gain in throughput is to be expected from more workers.");
}

TEST(the_fullest_loop_is_the_limit)
{
    fixture *f = bound_by_its_gpu();
    set_loop(&f->loads[HTTP], 0.84, 0);
    assert_verdict(f, "neither", "84%");
    set_loop(&f->loads[HTTP], 0.86, 0);
    assert_verdict(f, "http",
                   "(100) is the limit: its loop is busy 86% of the time. Native mode would");
    set_loop(&f->loads[DETOKENIZER], 0.9, 0);
    assert_verdict(f, "detokenizer", "(101) is the limit");
    set_loop(&f->loads[ROUTER], 0.95, 0);
    assert_verdict(f, "router", "(103) is the limit");
}

TEST(a_loop_that_waits_for_a_core_is_full)
{
    fixture *f = bound_by_its_gpu();
    set_loop(&f->loads[HTTP], 0.4, 0.7);
    assert_verdict(f, "http", "busy 100% of the time. It waits for a core 70% of the time");
    assert_null(strstr(judge(&f->server).advice, "gain"));
    make_native(f, "streams", "native");
    assert_null(strstr(judge(&f->server).advice, "worker"));
}

TEST(a_scheduler_that_waits_for_a_core_could_use_those_of_the_others)
{
    fixture *f = bound_by_its_gpu();
    set_loop(&f->loads[SCHEDULER], 0.6, 0.4);
    assert_verdict(f, "cores", "(102) waits for a core 40% of the time");
    assert_verdict(f, "cores", "part of the 0.60 cores");
    make_native(f, "streams", "native");
    assert_null(strstr(judge(&f->server).advice, "Native"));
}

TEST(threads_beside_the_loop_leave_it_unclear_unless_they_are_those_of_zeromq)
{
    fixture *f = bound_by_its_gpu();
    f->loads[HTTP].cpu = 2.5;
    assert_verdict(f, "unclear", "busy 45% of the time, but its threads use 2.5 cores");
    f->loads[HTTP].zmq = 2;
    assert_verdict(f, "neither", "No gain");
}

TEST(health_checks_are_no_load_but_a_few_large_requests_are)
{
    fixture *f = bound_by_its_gpu();
    f->loads[HTTP].messages_per_s = 4;
    assert_verdict(f, "idle", "proves nothing");
    set_loop(&f->loads[HTTP], 1, 0);
    assert_verdict(f, "http", "is the limit");
    f->loads[HTTP].messages_per_s = 0;
    assert_verdict(f, "idle", "proves nothing");
}

TEST(a_native_server_is_told_what_is_left_to_do)
{
    fixture *f = bound_by_its_gpu();
    set_loop(&f->loads[HTTP], 1, 0);
    make_native(f, "detokenizer", "a part that is not the limit");
    assert_verdict(f, "http", "on already. Raise --tokenizer-worker-num.");
    make_native(f, "streams", "not needed");
    assert_verdict(f, "http", "on already. Raise --tokenizer-worker-num.");
    f->loads[HTTP].native_events = 1;
    f->loads[HTTP].python_events = 3;
    assert_verdict(f, "http", "Python wrote 75% of the streamed events");
    make_native(f, "streams", "--enable-http2 is on");
    assert_verdict(f, "http", "\"streams\" is not native (--enable-http2 is on)");
}

TEST(the_longest_reason_leaves_room_for_the_rest)
{
    char reason[sizeof (tw_part){0}.state] = "";
    memset(reason, '%', sizeof reason - 1);
    fixture *f = bound_by_its_gpu();
    set_loop(&f->loads[DETOKENIZER], 0.9, 0.1);
    make_native(f, "detokenizer", reason);
    assert_verdict(f, "detokenizer", reason);
    assert_verdict(f, "detokenizer", "Raise --detokenizer-worker-num.");
}

TEST(other_modes_have_native_mode_to_gain)
{
    fixture *f = bound_by_its_gpu();
    set_loop(&f->loads[HTTP], 1, 0);
    f->server.mode = "compat";
    assert_verdict(f, "http", "a gain is to be expected.");
    f->server.mode = NULL;
    assert_verdict(f, "http", "Native mode, unless it is on already, would");
}

TEST(a_process_that_was_not_measured_is_not_taken_to_have_room)
{
    fixture *f = bound_by_its_gpu();
    f->loads[DETOKENIZER].is_measured = false;
    assert_verdict(f, "unknown", "schedstat");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scheduler_that_fills_its_core_promises_no_gain),
        cmocka_unit_test(the_fullest_loop_is_the_limit),
        cmocka_unit_test(a_loop_that_waits_for_a_core_is_full),
        cmocka_unit_test(a_scheduler_that_waits_for_a_core_could_use_those_of_the_others),
        cmocka_unit_test(threads_beside_the_loop_leave_it_unclear_unless_they_are_those_of_zeromq),
        cmocka_unit_test(health_checks_are_no_load_but_a_few_large_requests_are),
        cmocka_unit_test(a_native_server_is_told_what_is_left_to_do),
        cmocka_unit_test(the_longest_reason_leaves_room_for_the_rest),
        cmocka_unit_test(other_modes_have_native_mode_to_gain),
        cmocka_unit_test(a_process_that_was_not_measured_is_not_taken_to_have_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
