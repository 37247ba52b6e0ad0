#include <poll.h>
#include <unistd.h>
#include <zmq.h>

#include "messages.h"

enum {
    PATIENCE_MS = 20000,
};

typedef struct pair {
    void *context;
    tw_channel *out, *in;
    tw_message *job;
    tw_error error;
    char log[1024];
} pair;

static void collect(void *user, const char *line)
{
    pair *p = user;
    size_t used = strlen(p->log);
    (void)snprintf(p->log + used, sizeof p->log - used, "%s\n", line);
}

static void open_pair(pair *p, const char *use_pickle, const char *mode, const char *audit)
{
    setenv("SGLANG_USE_PICKLE_IPC", use_pickle, 1);
    setenv("TOKENWIRE", mode, 1);
    setenv("SGLANG_LOG_PICKLE_IPC_OBJECTS", audit, 1);
    *p = (pair){.context = zmq_ctx_new()};
    p->out = tw_channel_open(schema, TW_PUSH, p->context, &p->error);
    p->in = tw_channel_open(schema, TW_PULL, p->context, &p->error);
    tw_channel_bind(p->in, "inproc://test", &p->error);
    tw_channel_connect(p->out, "inproc://test", &p->error);
    tw_channel_set_log(p->out, collect, p);
    tw_channel_set_log(p->in, collect, p);
    p->job =
        from_json("Job", "{'rows': [[1]], 'stats': [{'$class': 'm.C', '$state': {}}]}", &p->error);
}

static void close_pair(pair *p)
{
    tw_message_free(p->job);
    tw_channel_close(p->out);
    tw_channel_close(p->in);
    zmq_ctx_term(p->context);
}

/* Returns the format in which the job arrived. */
static tw_format pass_job(pair *p)
{
    tw_channel_send(p->out, p->job, PATIENCE_MS, &p->error);
    tw_message *message = tw_channel_recv(p->in, PATIENCE_MS, &p->error);
    assert_string_equal(p->error.message, "");
    assert_json(tw_get(tw_root(message), "stats"), "[{'$class':'m.C','$state':{}}]");
    tw_format format = tw_message_format(message);
    tw_message_free(message);
    return format;
}

TEST(the_environment_picks_the_format_unless_it_is_set)
{
    static const struct {
        const char *use_pickle, *mode;
        tw_format format;
    } cases[] = {
        {"", "", TW_FORMAT_PICKLE},         {"True", "native", TW_FORMAT_PICKLE},
        {"0", "", TW_FORMAT_MSGPACK},       {"0", "compat", TW_FORMAT_MSGPACK},
        {"no", "native", TW_FORMAT_NATIVE},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        pair p;
        open_pair(&p, cases[i].use_pickle, cases[i].mode, "0");
        assert_int_equal(pass_job(&p), cases[i].format);
        tw_channel_set_format(p.out, TW_FORMAT_MSGPACK);
        assert_int_equal(pass_job(&p), TW_FORMAT_MSGPACK);
        assert_string_equal(p.log, "");
        close_pair(&p);
    }
}

TEST(a_bad_setting_or_endpoint_is_named)
{
    pair p;
    open_pair(&p, "maybe", "", "");
    assert_error(p.error, TW_ERR_ARGUMENT, "SGLANG_USE_PICKLE_IPC must be 1 or 0");
    close_pair(&p);

    open_pair(&p, "", "", "");
    assert_false(tw_channel_bind(p.in, "nonsense", &p.error));
    assert_error(p.error, TW_ERR_SYSTEM, "cannot bind nonsense");
    close_pair(&p);
}

TEST(each_pickle_is_audited)
{
    pair p;
    open_pair(&p, "0", "native", "1");
    pass_job(&p);
    assert_string_equal(p.log, "");
    tw_channel_set_format(p.out, TW_FORMAT_MSGPACK);
    pass_job(&p);
    assert_non_null(strstr(p.log, "Job.stats: sent a pickle of a list of m.C, 19 bytes\n"));
    assert_non_null(strstr(p.log, "Job.stats: received a pickle of a list of m.C, 19 bytes\n"));
    tw_channel_set_format(p.out, TW_FORMAT_PICKLE);
    pass_job(&p);
    assert_non_null(strstr(p.log, "Job: received a pickle of Job, "));
    close_pair(&p);
}

TEST(a_channel_that_is_not_ready_times_out)
{
    pair p;
    open_pair(&p, "", "", "");
    tw_channel *alone = tw_channel_open(schema, TW_PUSH, NULL, &p.error);
    for (int timeout = TW_NO_WAIT; timeout <= 1; timeout++) {
        tw_error sending = {0}, receiving = {0};
        assert_false(tw_channel_send(alone, p.job, timeout, &sending));
        assert_null(tw_channel_recv(p.in, timeout, &receiving));
        assert_error(sending, TW_ERR_TIMEOUT, "timed out");
        assert_error(receiving, TW_ERR_TIMEOUT, "timed out");
    }
    tw_channel_close(alone);
    close_pair(&p);
}

TEST(the_descriptor_wakes_a_poll)
{
    pair p;
    open_pair(&p, "", "", "");
    struct pollfd watched = {.fd = tw_channel_fd(p.in), .events = POLLIN};
    assert_null(tw_channel_recv(p.in, TW_NO_WAIT, &(tw_error){0}));
    assert_int_equal(poll(&watched, 1, 0), 0);
    tw_channel_send(p.out, p.job, PATIENCE_MS, &p.error);
    assert_int_equal(poll(&watched, 1, PATIENCE_MS), 1);
    tw_message *message = tw_channel_recv(p.in, TW_NO_WAIT, &p.error);
    close_pair(&p);
    assert_json(tw_get(tw_root(message), "rows"), "[[1]]"); /* it outlives the channel */
    tw_message_free(message);
}

TEST(a_bad_frame_is_an_error_and_the_next_one_arrives)
{
    pair p;
    open_pair(&p, "", "", "");
    void *socket = tw_channel_socket(p.out);
    zmq_send(socket, "\xc1", 1, 0);
    zmq_send(socket, "\x01", 1, ZMQ_SNDMORE);
    zmq_send(socket, "\x02", 1, 0);

    tw_error junk = {0}, parts = {0};
    assert_null(tw_channel_recv(p.in, PATIENCE_MS, &junk));
    assert_null(tw_channel_recv(p.in, PATIENCE_MS, &parts));
    assert_error(junk, TW_ERR_MALFORMED, "not msgpack");
    assert_error(parts, TW_ERR_MALFORMED, "one frame");
    assert_int_equal(pass_job(&p), TW_FORMAT_PICKLE);
    close_pair(&p);
}

/* Returns how many messages the channel takes before it pushes back, up to `most`. */
static size_t fill(pair *p, tw_channel *out, size_t most)
{
    tw_error error = {0};
    size_t sent = 0;
    while (sent < most && tw_channel_send(out, p->job, TW_NO_WAIT, &error))
        sent++;
    assert_int_equal(error.status, sent < most ? TW_ERR_TIMEOUT : TW_OK);
    return sent;
}

TEST(only_a_limited_queue_pushes_back_and_a_publishers_does_too)
{
    static const tw_pattern patterns[][2] = {{TW_PUSH, TW_PULL}, {TW_PUB, TW_SUB}};
    for (size_t i = 0; i < TW_COUNT(patterns); i++) {
        pair p;
        open_pair(&p, "", "", "");
        assert_int_equal(fill(&p, p.out, 3000), 3000);

        tw_channel *out = tw_channel_open(schema, patterns[i][0], p.context, &p.error);
        tw_channel *in = tw_channel_open(schema, patterns[i][1], p.context, &p.error);
        tw_channel_limit_queue(out, 3, &p.error);
        tw_channel_limit_queue(in, 4, &p.error);
        tw_channel_bind(out, "inproc://limited", &p.error);
        tw_channel_connect(in, "inproc://limited", &p.error);
        zmq_poll(&(zmq_pollitem_t){.socket = tw_channel_socket(out)}, 1, 0); /* meets its peer */
        assert_int_equal(fill(&p, out, 100), 3 + 4);
        for (size_t n = 0; n < 3 + 4; n++)
            tw_message_free(tw_channel_recv(in, PATIENCE_MS, &p.error));
        assert_true(tw_channel_send(out, p.job, PATIENCE_MS, &p.error));

        assert_false(tw_channel_limit_queue(out, 1, &p.error));
        assert_error(p.error, TW_ERR_ARGUMENT, "before binding or connecting");
        tw_channel_close(in);
        tw_channel_close(out);
        close_pair(&p);
    }
}

TEST(a_flush_with_no_receiver_gives_the_count_and_one_that_comes_gets_the_messages)
{
    pair p;
    char endpoint[64];
    (void)snprintf(endpoint, sizeof endpoint, "ipc://@tokenwire-flush-%d", getpid());
    open_pair(&p, "", "", "");
    tw_channel *out = tw_channel_open(schema, TW_PUSH, NULL, &p.error);
    tw_channel_connect(out, endpoint, &p.error);
    assert_int_equal(fill(&p, out, 3), 3);
    tw_error error = {0};
    assert_false(tw_channel_flush(out, &error));
    assert_error(error, TW_ERR_TIMEOUT, "no receiver took 3 messages");

    tw_channel_bind(p.in, endpoint, &p.error);
    assert_true(tw_channel_flush(out, &p.error));
    tw_channel_close(out);
    for (size_t i = 0; i < 3; i++)
        tw_message_free(tw_channel_recv(p.in, PATIENCE_MS, &p.error));
    assert_string_equal(p.error.message, "");
    close_pair(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_environment_picks_the_format_unless_it_is_set),
        cmocka_unit_test(a_bad_setting_or_endpoint_is_named),
        cmocka_unit_test(each_pickle_is_audited),
        cmocka_unit_test(a_channel_that_is_not_ready_times_out),
        cmocka_unit_test(the_descriptor_wakes_a_poll),
        cmocka_unit_test(a_bad_frame_is_an_error_and_the_next_one_arrives),
        cmocka_unit_test(only_a_limited_queue_pushes_back_and_a_publishers_does_too),
        cmocka_unit_test(
            a_flush_with_no_receiver_gives_the_count_and_one_that_comes_gets_the_messages),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
