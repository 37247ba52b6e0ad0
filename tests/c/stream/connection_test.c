#include "stream/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

typedef struct ends {
    int server, client;
} ends;

/* Both ends block, unless a call says otherwise. */
static ends connect_client(void)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    return (ends){pair[0], pair[1]};
}

static void close_both(ends e)
{
    assert_int_equal(close(e.server), 0);
    assert_int_equal(close(e.client), 0);
}

static void assert_receives(int client, tw_span expected)
{
    uint8_t bytes[64];
    assert_int_equal(recv(client, bytes, sizeof bytes, MSG_DONTWAIT), expected.size);
    assert_true(tw_span_equal((tw_span){bytes, expected.size}, expected));
}

/* It has no byte to read, and has not reached its end. */
static void assert_waits(int client)
{
    assert_int_equal(recv(client, &(char){0}, 1, MSG_DONTWAIT), -1);
    assert_int_equal(errno, EAGAIN);
}

static void assert_takes_nothing(tw_connection connection)
{
    const tw_span bytes = SPAN("lost");
    const tw_span rest = tw_connection_write(connection, bytes);
    assert_ptr_equal(rest.data, bytes.data);
    assert_int_equal(rest.size, bytes.size);
}

TEST(its_bytes_and_the_servers_arrive_in_order)
{
    const ends e = connect_client();
    tw_connection connection = tw_connection_open(e.server);
    assert_int_equal(fcntl(connection.descriptor, F_GETFD), FD_CLOEXEC);
    assert_int_equal(write(e.server, "a", 1), 1);
    assert_int_equal(tw_connection_write(connection, SPAN("bc")).size, 0);
    assert_int_equal(tw_connection_write(connection, SPAN("")).size, 0);
    tw_connection_close(&connection);
    assert_int_equal(write(e.server, "d", 1), 1);
    assert_receives(e.client, SPAN("abcd"));
    close_both(e);
}

TEST(a_full_socket_leaves_the_rest_and_does_not_block)
{
    static uint8_t sent[1 << 20], received[sizeof sent];
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (uint8_t)next_random(&seed);
    const ends e = connect_client();
    assert_int_equal(setsockopt(e.server, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)), 0);
    tw_connection connection = tw_connection_open(e.server);

    tw_span rest = {sent, sizeof sent};
    size_t size = 0, rounds = 0;
    for (; rest.size > 0; rounds++) {
        rest = tw_connection_write(connection, rest);
        if (rest.size > 0)
            assert_takes_nothing(connection);
        const ssize_t got = recv(e.client, received + size, sizeof received - size, MSG_DONTWAIT);
        assert_true(got > 0);
        size += (size_t)got;
        assert_ptr_equal(rest.data, sent + size);
    }
    assert_true(rounds > 1);
    assert_memory_equal(received, sent, sizeof sent);
    assert_false(fcntl(e.server, F_GETFL) & O_NONBLOCK);
    tw_connection_close(&connection);
    close_both(e);
}

TEST(a_client_that_has_gone_takes_nothing_and_raises_no_signal)
{
    assert_true(signal(SIGPIPE, SIG_DFL) != SIG_ERR); /* which would end this program */
    const ends e = connect_client();
    tw_connection connection = tw_connection_open(e.server);
    assert_int_equal(close(e.client), 0);
    assert_takes_nothing(connection);
    assert_int_equal(send(e.server, "a", 1, MSG_NOSIGNAL), -1);
    assert_int_equal(errno, EPIPE);
    tw_connection_close(&connection);
    assert_int_equal(close(e.server), 0);
}

TEST(the_next_client_with_the_servers_number_gets_no_byte)
{
    const ends first = connect_client();
    tw_connection connection = tw_connection_open(first.server);
    assert_int_equal(close(first.server), 0);
    const ends next = connect_client();
    assert_int_equal(next.server, first.server);

    assert_int_equal(tw_connection_write(connection, SPAN("secret")).size, 0);
    assert_waits(next.client);
    assert_receives(first.client, SPAN("secret"));
    assert_waits(first.client);
    tw_connection_close(&connection);
    assert_receives(first.client, SPAN("")); /* the end */
    assert_int_equal(close(first.client), 0);
    close_both(next);
}

TEST(the_next_client_with_a_closed_connections_number_is_left_alone)
{
    const ends first = connect_client();
    tw_connection connection = tw_connection_open(first.server);
    const int number = connection.descriptor;
    tw_connection_close(&connection);
    const ends next = connect_client();
    assert_int_equal(next.server, number);

    assert_takes_nothing(connection);
    tw_connection_close(&connection);
    assert_waits(next.client);
    assert_waits(first.client);
    close_both(first);
    close_both(next);
}

TEST(with_no_descriptor_to_spare_it_takes_nothing)
{
    const ends e = connect_client();
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    const struct rlimit reached = {(rlim_t)e.client + 1, usual.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &reached), 0);
    tw_connection connection = tw_connection_open(e.server);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);

    assert_takes_nothing(connection);
    tw_connection_close(&connection);
    assert_waits(e.client);
    close_both(e);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(its_bytes_and_the_servers_arrive_in_order),
        cmocka_unit_test(a_full_socket_leaves_the_rest_and_does_not_block),
        cmocka_unit_test(a_client_that_has_gone_takes_nothing_and_raises_no_signal),
        cmocka_unit_test(the_next_client_with_the_servers_number_gets_no_byte),
        cmocka_unit_test(the_next_client_with_a_closed_connections_number_is_left_alone),
        cmocka_unit_test(with_no_descriptor_to_spare_it_takes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
