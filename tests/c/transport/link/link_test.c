#include "transport/link/link.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zmq.h>

#include "base/clock.h"
#include "shm/slots.h"
#include "transport/zmq/socket.h"

enum {
    PATIENCE_MS = 30000,
};

typedef struct fixture {
    tw_socket *sender, *receiver;
    tw_counters counters;
    tw_error error;
} fixture;

static void send_text(fixture *f, const char *text)
{
    const tw_frame frame = {.bytes = tw_span_of(text)};
    assert_int_equal(tw_link_transport.send(f->sender, &frame, PATIENCE_MS, &f->error), TW_OK);
}

static void expect(fixture *f, tw_span bytes)
{
    tw_frame frame;
    assert_int_equal(tw_link_transport.receive(f->receiver, &frame, PATIENCE_MS, &f->error), TW_OK);
    assert_span_equal(frame.bytes, bytes);
    tw_frame_release(&frame);
}

static bool is_readable(const tw_socket *link, int timeout)
{
    return poll(&(struct pollfd){.fd = tw_link_descriptor(link), .events = POLLIN}, 1, timeout) > 0;
}

static int link_up(void **state)
{
    fixture *f = *state = calloc(1, sizeof *f);
    char endpoint[64];
    (void)snprintf(endpoint, sizeof endpoint, "ipc://@tokenwire-test-%d", getpid());
    tw_error *e = &f->error;
    f->sender =
        tw_link_open(&(tw_link_options){TW_PUSH, .counters = &f->counters, .keeps_track = true}, e);
    f->receiver = tw_link_open(&(tw_link_options){TW_PULL, .passes_slots_on = true}, e);
    assert_true(tw_link_transport.attach(f->receiver, true, endpoint, e) &&
                tw_link_transport.attach(f->sender, false, endpoint, e));
    send_text(f, "hello");
    expect(f, SPAN("hello"));
    return f->counters.linked != 1;
}

static int close_down(void **state)
{
    fixture *f = *state;
    tw_socket_close(f->sender);
    tw_socket_close(f->receiver);
    free(f);
    return 0;
}

TEST(a_watched_descriptor_is_readable_for_each_frame_after_a_timeout)
{
    fixture *f = *state;
    tw_link_watch(f->receiver);
    assert_true(is_readable(f->receiver, PATIENCE_MS));
    for (int i = 0; i < 3; i++) {
        tw_frame frame;
        assert_int_equal(tw_link_transport.receive(f->receiver, &frame, TW_NO_WAIT, &f->error),
                         TW_ERR_TIMEOUT);
        while (is_readable(f->receiver, 0)) /* the watcher may have had news too */
            assert_false(tw_link_poll(f->receiver));
        send_text(f, "wake");
        assert_true(is_readable(f->receiver, 0));
        expect(f, SPAN("wake"));
    }
}

TEST(after_a_withdrawal_zeromq_has_every_new_frame_and_none_overtakes)
{
    fixture *f = *state;
    send_text(f, "in the ring");
    zmq_pollitem_t item = {tw_zmq_handle(tw_link_withdraw(f->receiver)), .events = ZMQ_POLLIN};
    for (int i = 0; i < 5; i++) {
        send_text(f, "by ZeroMQ");
        assert_int_equal(zmq_poll(&item, 1, PATIENCE_MS), 1);
        if (i == 0)
            expect(f, SPAN("in the ring"));
        expect(f, SPAN("by ZeroMQ"));
    }
}

TEST(slots_travel_beside_a_frame_or_else_in_it)
{
    fixture *f = *state;
    tw_pool *pool = tw_pool_create(1 << 20, &f->error);
    tw_slot_file file = filled_slot(pool, 100, 7);
    const tw_frame sent = {frame_of_slots((tw_slots){&file, 1}, true), .slots = {&file, 1}};
    const tw_span whole = frame_of_slots(sent.slots, false);
    tw_frame got;
    assert_int_equal(tw_link_transport.send(f->sender, &sent, TW_NO_WAIT, &f->error), TW_OK);
    assert_int_equal(tw_link_transport.receive(f->receiver, &got, TW_NO_WAIT, &f->error), TW_OK);
    assert_true(got.slots.count == 1 && got.slots.items[0].data[99] == 7);
    assert_int_equal(f->counters.pooled_bytes, 100);

    (void)tw_link_withdraw(f->sender);
    assert_int_equal(tw_link_transport.send(f->sender, &got, PATIENCE_MS, &f->error), TW_OK);
    expect(f, whole);

    tw_frame_release(&got);
    free((void *)sent.bytes.data);
    free((void *)whole.data);
    tw_slot_close(&file);
    tw_pool_destroy(pool);
}

static void note_loss(void *user, tw_span frame)
{
    strncat(user, (const char *)frame.data, frame.size);
}

TEST(a_sender_that_keeps_track_reports_what_its_receiver_left)
{
    fixture *f = *state;
    char lost[64] = "";
    assert_true(tw_link_transport.check(f->sender, false, note_loss, lost).connected);
    send_text(f, "a");
    send_text(f, "b");
    send_text(f, "c");
    expect(f, SPAN("a"));
    tw_socket_close(f->receiver);
    f->receiver = NULL;
    for (int i = 0; i < 2; i++)
        assert_false(tw_link_transport.check(f->sender, false, note_loss, lost).connected);
    assert_string_equal(lost, "bc");
}

TEST(what_is_unread_is_reported_by_one_end_only)
{
    fixture *f = *state;
    pid_t receiver = 0;
    send_text(f, "waiting");
    const size_t bytes = tw_link_unread(f->receiver, &receiver);
    assert_true(bytes >= strlen("waiting") && receiver == getpid());
    assert_true(tw_link_unread(f->sender, &receiver) == bytes && receiver == getpid());
    assert_int_equal(tw_link_unread(f->receiver, &receiver), 0);

    tw_socket_close(f->sender);
    f->sender = NULL;
    assert_int_equal(tw_link_unread(f->receiver, &receiver), bytes);
}

static atomic_bool has_measured;

static void *measure_until_the_pipe_goes(void *sender)
{
    for (pid_t receiver; tw_link_unread(sender, &receiver) > 0;)
        has_measured = true;
    return NULL;
}

TEST(another_thread_may_measure_a_pipe_as_its_sender_takes_it_back)
{
    fixture *f = *state;
    pthread_t thread;
    send_text(f, "never read");
    assert_int_equal(pthread_create(&thread, NULL, measure_until_the_pipe_goes, f->sender), 0);
    while (!has_measured)
        tw_sleep(TW_MS);
    tw_socket_close(f->receiver);
    f->receiver = NULL;
    (void)tw_link_poll(f->sender);
    assert_int_equal(pthread_join(thread, NULL), 0);
}

TEST(a_wait_can_outlast_a_stop_of_its_process)
{
    int ends[2], status = 0;
    tw_error error = {0};
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        const tw_link_options options = {TW_PULL, .outlasts_stops = true};
        tw_socket *receiver = tw_link_direct(ends[1], 0, &options, &error);
        _exit((int)tw_link_transport.receive(receiver, NULL, PATIENCE_MS, &error));
    }
    tw_socket *sender = tw_link_direct(ends[0], 0, &(tw_link_options){.pattern = TW_PUSH}, &error);
    for (int i = 0; i < 5; i++) {
        tw_sleep(10 * TW_MS);
        assert_true(kill(child, SIGSTOP) == 0 && waitpid(child, &status, WUNTRACED) == child);
        assert_true(WIFSTOPPED(status) && kill(child, SIGCONT) == 0);
    }
    assert_int_equal(
        tw_link_transport.send(sender, &(tw_frame){SPAN("x"), .more = false}, 0, &error), TW_OK);
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    tw_socket_close(sender);
    close(ends[1]);
}

#define LINKED(test) cmocka_unit_test_setup_teardown(test, link_up, close_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LINKED(a_watched_descriptor_is_readable_for_each_frame_after_a_timeout),
        LINKED(after_a_withdrawal_zeromq_has_every_new_frame_and_none_overtakes),
        LINKED(slots_travel_beside_a_frame_or_else_in_it),
        cmocka_unit_test(a_wait_can_outlast_a_stop_of_its_process),
        LINKED(a_sender_that_keeps_track_reports_what_its_receiver_left),
        LINKED(what_is_unread_is_reported_by_one_end_only),
        LINKED(another_thread_may_measure_a_pipe_as_its_sender_takes_it_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
