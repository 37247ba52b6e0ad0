/* Channels that connect to the wrong server. tests/python/transport has more kinds of server. */
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zmq.h>

#include "base/clock.h"
#include "messages.h"

#define NO_FIT "is not a ZeroMQ socket of a pattern that goes with ours"

enum {
    PATIENCE_MS = 20000,
    GREETING_SIZE = 10, /* what libzmq sends before it hears from a server */
};

typedef struct fixture {
    void *context, *server;
    char endpoint[64]; /* of the server */
    tw_message *job;
    tw_error error;
} fixture;

static void *bind_anywhere(void *context, int type, char endpoint[64])
{
    void *server = zmq_socket(context, type);
    assert_int_equal(zmq_setsockopt(server, ZMQ_RCVTIMEO, &(int){PATIENCE_MS}, sizeof(int)), 0);
    assert_int_equal(zmq_bind(server, "tcp://127.0.0.1:*"), 0);
    assert_int_equal(zmq_getsockopt(server, ZMQ_LAST_ENDPOINT, endpoint, &(size_t){64}), 0);
    return server;
}

static void open_fixture(fixture *f, int type)
{
    *f = (fixture){.context = zmq_ctx_new()};
    f->server = bind_anywhere(f->context, type, f->endpoint);
    f->job = from_json("Job", "{'rows': [[1]], 'stats': []}", &f->error);
}

static void close_fixture(fixture *f)
{
    assert_string_equal(f->error.message, "");
    tw_message_free(f->job);
    assert_int_equal(zmq_close(f->server), 0);
    assert_int_equal(zmq_ctx_term(f->context), 0);
}

static int opened(int fd)
{
    if (fd < 0)
        abort();
    return fd;
}

static tw_error send_until_refused(const fixture *f, tw_channel *channel)
{
    tw_error error = {0};
    for (int i = 0; i < PATIENCE_MS && tw_channel_send(channel, f->job, PATIENCE_MS, &error); i++)
        tw_sleep(TW_MS);
    return error;
}

TEST(each_pattern_names_the_endpoint_that_refuses_it)
{
    static const tw_pattern patterns[] = {TW_PULL, TW_SUB, TW_REP, TW_PUB, TW_PUSH, TW_DEALER};
    fixture f;
    open_fixture(&f, ZMQ_PAIR);
    for (size_t i = 0; i < TW_COUNT(patterns); i++) {
        tw_channel *channel = tw_channel_open(schema, patterns[i], NULL, &f.error);
        tw_channel_connect(channel, f.endpoint, &f.error);
        tw_error error = {0};
        if (patterns[i] == TW_PULL || patterns[i] == TW_SUB || patterns[i] == TW_REP)
            assert_null(tw_channel_recv(channel, TW_FOREVER, &error));
        else
            error = send_until_refused(&f, channel);
        assert_error(error, TW_ERR_SYSTEM, f.endpoint);
        assert_error(error, TW_ERR_SYSTEM, NO_FIT);
        tw_channel_close(channel);
    }
    close_fixture(&f);
}

TEST(a_receive_that_outlasts_a_slice_times_out_when_it_should)
{
    fixture f;
    open_fixture(&f, ZMQ_PUB);
    tw_channel *channel = tw_channel_open(schema, TW_SUB, NULL, &f.error);
    tw_channel_connect(channel, f.endpoint, &f.error);
    const uint64_t start = tw_now();
    tw_error error = {0};
    assert_null(tw_channel_recv(channel, 300, &error));
    assert_error(error, TW_ERR_TIMEOUT, "timed out");
    assert_true(tw_now() - start > 290 * TW_MS);
    tw_channel_close(channel);
    close_fixture(&f);
}

TEST(a_sender_goes_on_with_its_other_endpoint_and_a_flush_tells_of_the_loss_once)
{
    fixture f;
    char wrong[64];
    open_fixture(&f, ZMQ_PULL);
    (void)snprintf(wrong, sizeof wrong, "ipc://@tokenwire-refusal-%d", getpid());
    setenv("TOKENWIRE_LINK", "0", 1);
    tw_channel *out = tw_channel_open(schema, TW_PUSH, NULL, &f.error);
    unsetenv("TOKENWIRE_LINK");
    tw_channel_connect(out, wrong, &f.error);
    tw_channel_connect(out, f.endpoint, &f.error);
    for (int i = 0; i < 10; i++)
        tw_channel_send(out, f.job, PATIENCE_MS, &f.error);
    for (int i = 0; i < 5; i++)
        assert_true(zmq_recv(f.server, NULL, 0, 0) > 0);

    void *publisher = zmq_socket(f.context, ZMQ_PUB);
    assert_int_equal(zmq_bind(publisher, wrong), 0);
    tw_error error = {0};
    assert_false(tw_channel_flush(out, &error));
    assert_error(error, TW_ERR_SYSTEM, "messages may be lost");
    assert_error(error, TW_ERR_SYSTEM, wrong);
    for (int i = 0; i < 10; i++) {
        tw_channel_send(out, f.job, PATIENCE_MS, &f.error);
        assert_true(zmq_recv(f.server, NULL, 0, 0) > 0);
    }
    tw_channel_flush(out, &f.error);
    tw_channel_close(out);
    assert_int_equal(zmq_close(publisher), 0);
    close_fixture(&f);
}

TEST(a_receiver_goes_on_with_its_link)
{
    fixture f;
    char local[64];
    open_fixture(&f, ZMQ_PUB);
    (void)snprintf(local, sizeof local, "ipc://@tokenwire-refusal-%d", getpid());
    tw_channel *in = tw_channel_open(schema, TW_PULL, NULL, &f.error);
    tw_channel *out = tw_channel_open(schema, TW_PUSH, NULL, &f.error);
    tw_channel_connect(in, f.endpoint, &f.error);
    tw_error refusal = {0}, later = {0};
    assert_null(tw_channel_recv(in, PATIENCE_MS, &refusal));
    assert_error(refusal, TW_ERR_SYSTEM, NO_FIT);

    tw_channel_bind(in, local, &f.error);
    assert_null(tw_channel_recv(in, 1, &later));
    assert_error(later, TW_ERR_TIMEOUT, "timed out");
    tw_channel_connect(out, local, &f.error);
    tw_channel_send(out, f.job, PATIENCE_MS, &f.error);
    tw_message_free(tw_channel_recv(in, PATIENCE_MS, &f.error));
    tw_channel_close(out);
    tw_channel_close(in);
    close_fixture(&f);
}

/* libzmq aborts if the handler answers just as the socket connects again. */
TEST(to_connect_asks_no_zap_handler_of_the_programs)
{
    fixture f;
    open_fixture(&f, ZMQ_PULL);
    void *handler = zmq_socket(f.context, ZMQ_REP);
    assert_int_equal(zmq_bind(handler, "inproc://zeromq.zap.01"), 0);
    tw_channel *out = tw_channel_open(schema, TW_PUSH, f.context, &f.error);
    tw_channel_connect(out, f.endpoint, &f.error);
    tw_channel_send(out, f.job, PATIENCE_MS, &f.error);
    assert_true(zmq_recv(f.server, NULL, 0, 0) > 0);
    assert_int_equal(zmq_recv(handler, NULL, 0, ZMQ_DONTWAIT), -1);
    tw_channel_flush(out, &f.error);
    tw_channel_close(out);
    assert_int_equal(zmq_close(handler), 0);
    close_fixture(&f);
}

/* A server that is not ZeroMQ's. It takes the place of the fixture's endpoint. */
static int listen_plainly(fixture *f)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int listener = opened(socket(AF_INET, SOCK_STREAM, 0));
    assert_int_equal(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(
        getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    (void)snprintf(f->endpoint, sizeof f->endpoint, "tcp://127.0.0.1:%d", ntohs(address.sin_port));
    return listener;
}

static tw_channel *connect_with_three_jobs(fixture *f)
{
    tw_channel *out = tw_channel_open(schema, TW_PUSH, f->context, &f->error);
    tw_channel_connect(out, f->endpoint, &f->error);
    for (int i = 0; i < 3; i++)
        tw_channel_send(out, f->job, PATIENCE_MS, &f->error);
    return out;
}

TEST(in_such_a_context_a_server_of_another_protocol_is_found_out_by_what_it_takes)
{
    static const char answer[] = "HTTP/1.1 400 Bad Request\r\n\r\n";
    fixture f;
    open_fixture(&f, ZMQ_PULL);
    const int listener = listen_plainly(&f);
    tw_channel *out = connect_with_three_jobs(&f);
    const int connection = opened(accept(listener, NULL, NULL));
    assert_int_equal(write(connection, answer, strlen(answer)), strlen(answer));
    tw_error error = {0};
    assert_false(tw_channel_flush(out, &error));
    assert_error(error, TW_ERR_SYSTEM, "3 messages may be lost: the server " NO_FIT);
    assert_error(send_until_refused(&f, out), TW_ERR_SYSTEM, NO_FIT);
    tw_channel_close(out);
    assert_int_equal(close(connection) | close(listener), 0);
    close_fixture(&f);
}

/* In ZeroMQ's first protocol, 1 and 0 are an empty frame, and no frame begins with 0. */
TEST(what_such_a_server_took_is_lost_even_if_libzmq_finds_it_out_first)
{
    fixture f;
    open_fixture(&f, ZMQ_PULL);
    const int listener = listen_plainly(&f);
    tw_channel *out = connect_with_three_jobs(&f);
    const int connection = opened(accept(listener, NULL, NULL));
    char taken[4096];
    assert_int_equal(write(connection, "\1\0", 2), 2);
    assert_int_equal(recv(connection, taken, GREETING_SIZE + 1, MSG_WAITALL), GREETING_SIZE + 1);
    assert_int_equal(write(connection, "\0", 1), 1);
    while (read(connection, taken, sizeof taken) > 0)
        continue;
    tw_error error = {0};
    assert_false(tw_channel_flush(out, &error));
    assert_error(error, TW_ERR_SYSTEM, "3 messages may be lost");
    assert_error(error, TW_ERR_SYSTEM, f.endpoint);
    tw_channel_close(out);
    assert_int_equal(close(connection) | close(listener), 0);
    close_fixture(&f);
}

static void send_before_the_server_is_there(tw_pattern sender, tw_pattern receiver, int conflates)
{
    fixture f;
    open_fixture(&f, ZMQ_PULL);
    assert_int_equal(close(listen_plainly(&f)), 0);
    tw_channel *out = tw_channel_open(schema, sender, f.context, &f.error);
    assert_int_equal(
        zmq_setsockopt(tw_channel_socket(out), ZMQ_CONFLATE, &conflates, sizeof conflates), 0);
    tw_channel_connect(out, f.endpoint, &f.error);
    for (int i = 0; i < 10; i++)
        assert_true(tw_channel_send(out, f.job, PATIENCE_MS, &f.error));

    tw_channel *in = tw_channel_open(schema, receiver, NULL, &f.error);
    tw_channel_bind(in, f.endpoint, &f.error);
    tw_message *job = NULL;
    for (int i = 0; i < PATIENCE_MS && !job && tw_channel_send(out, f.job, 0, &f.error); i++)
        job = tw_channel_recv(in, 1, &(tw_error){0});
    assert_non_null(job);
    tw_message_free(job);
    tw_channel_close(out);
    tw_channel_close(in);
    close_fixture(&f);
}

TEST(what_a_socket_drops_by_design_is_no_sign_of_such_a_server)
{
    send_before_the_server_is_there(TW_PUB, TW_SUB, false);
    send_before_the_server_is_there(TW_PUSH, TW_PULL, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pattern_names_the_endpoint_that_refuses_it),
        cmocka_unit_test(a_receive_that_outlasts_a_slice_times_out_when_it_should),
        cmocka_unit_test(
            a_sender_goes_on_with_its_other_endpoint_and_a_flush_tells_of_the_loss_once),
        cmocka_unit_test(a_receiver_goes_on_with_its_link),
        cmocka_unit_test(to_connect_asks_no_zap_handler_of_the_programs),
        cmocka_unit_test(
            in_such_a_context_a_server_of_another_protocol_is_found_out_by_what_it_takes),
        cmocka_unit_test(what_such_a_server_took_is_lost_even_if_libzmq_finds_it_out_first),
        cmocka_unit_test(what_a_socket_drops_by_design_is_no_sign_of_such_a_server),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
