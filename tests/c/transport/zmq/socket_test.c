/* What a socket that keeps track says of its frames. tests/routers has more, with processes. */
#include "transport/zmq/socket.h"

#include <zmq.h>

#include "support.h"

enum {
    PATIENCE_MS = 20000,
    BACKLOG = 2000, /* frames of 16 KiB, which is more than the buffers on the way hold */
    ROUNDS = 10,
};

static void keep_highest(void *user, tw_span frame)
{
    uint32_t *highest = user, number;
    memcpy(&number, frame.data, sizeof number);
    *highest = number > *highest ? number : *highest;
}

static bool send_number(tw_socket *sender, uint32_t number, size_t size, int timeout)
{
    static uint8_t bytes[16 << 10];
    memcpy(bytes, &number, sizeof number);
    const tw_frame frame = {.bytes = {bytes, size}};
    return sender->transport->send(sender, &frame, timeout, &(tw_error){0}) == TW_OK;
}

/* libzmq tells the monitor of a hang-up some time before the socket stops taking frames. */
TEST(the_last_frame_that_is_taken_for_a_peer_that_has_gone_is_reported)
{
    void *context = zmq_ctx_new();
    for (int round = 0; round < ROUNDS; round++) {
        tw_error error = {0};
        char endpoint[64];
        tw_socket *sender = tw_zmq_open(NULL, TW_PUSH, true, &error);
        assert_true(sender->transport->attach(sender, true, "tcp://127.0.0.1:*", &error));
        assert_true(tw_zmq_last_endpoint(sender, endpoint, sizeof endpoint));
        void *peer = zmq_socket(context, ZMQ_PULL);
        assert_int_equal(zmq_setsockopt(peer, ZMQ_RCVHWM, &(int){1}, sizeof(int)), 0);
        assert_int_equal(zmq_connect(peer, endpoint), 0);

        uint32_t taken = 0, last_lost = 0;
        while (taken < BACKLOG)
            assert_true(send_number(sender, ++taken, 16 << 10, PATIENCE_MS));
        assert_int_equal(zmq_close(peer), 0);
        while (send_number(sender, taken + 1, sizeof taken, TW_NO_WAIT))
            taken++;
        assert_false(sender->transport->check(sender, false, keep_highest, &last_lost).connected);
        assert_int_equal(last_lost, taken);
        tw_socket_close(sender);
    }
    assert_int_equal(zmq_ctx_term(context), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_last_frame_that_is_taken_for_a_peer_that_has_gone_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
