/* Both sides have one mapping here, so that ThreadSanitizer can see them race. */
#include "shm/ring.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

enum {
    FRAMES = 20000,
    LARGE = TW_RING_SIZE + 5,
};

typedef struct pair {
    tw_ring writer, reader;
    int bell;
} pair;

static pair open_pair(void)
{
    pair p = {.bell = eventfd(0, 0)};
    assert_true(tw_ring_create(&p.writer));
    p.reader = p.writer;
    p.reader.side = TW_READER;
    return p;
}

static void close_pair(pair *p)
{
    tw_ring_close(&p->writer);
    close(p->bell);
}

static size_t next_size(uint64_t *seed)
{
    const uint64_t number = next_random(seed);
    return number % 1000 == 0 ? LARGE : number % (number % 16 == 0 ? 70000 : 100);
}

static void *write_all(void *argument)
{
    static uint8_t bytes[LARGE];
    pair *p = argument;
    uint64_t seed = 1;
    for (uint32_t i = 0; i < FRAMES; i++) {
        const tw_span frame = {bytes, next_size(&seed)};
        bytes[0] = bytes[frame.size ? frame.size - 1 : 0] = (uint8_t)i;
        if (!tw_ring_write(&p->writer, frame, i))
            abort();
        if (tw_ring_must_wake(&p->writer))
            (void)eventfd_write(p->bell, 1);
        while (i % 50 == 0 && i % 1000 < 500 && tw_ring_unread(&p->writer) > 0)
            sched_yield(); /* so that the reader goes to sleep, too */
    }
    return NULL;
}

TEST(a_reader_that_sleeps_gets_each_frame_once_and_in_order)
{
    static uint8_t bytes[LARGE];
    pair p = open_pair();
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, write_all, &p), 0);
    alarm(300); /* a wake-up that is lost */
    uint64_t seed = 1;
    for (uint32_t i = 0; i < FRAMES; i++) {
        while (tw_ring_is_empty(&p.reader)) {
            tw_ring_will_sleep(&p.reader);
            if (tw_ring_is_empty(&p.reader))
                (void)eventfd_read(p.bell, &(eventfd_t){0});
        }
        tw_ring_entry entry;
        assert_true(tw_ring_peek(&p.reader, &entry));
        assert_true(entry.tag == i && entry.size == next_size(&seed));
        assert_true(tw_ring_copy(&p.reader, &entry, bytes));
        assert_true(!entry.size || (bytes[0] == (uint8_t)i && bytes[entry.size - 1] == (uint8_t)i));
        tw_ring_skip(&p.reader, &entry);
    }
    pthread_join(writer, NULL);

    struct stat file;
    assert_true(p.reader.ring > TW_RING_SIZE && p.reader.overflow > 10 * (size_t)TW_RING_SIZE);
    assert_true(fstat(p.reader.fd, &file) == 0 && file.st_blocks * 512 < 2 * (long)TW_RING_SIZE);
    close_pair(&p);
}

TEST(a_writer_takes_back_what_was_not_read)
{
    pair p = open_pair();
    tw_ring_entry entry;
    for (uint32_t i = 0; i < 3; i++)
        assert_true(tw_ring_write(&p.writer, SPAN("frame"), i));
    assert_true(tw_ring_peek(&p.reader, &entry));
    tw_ring_skip(&p.reader, &entry);

    tw_ring_take_back(&p.writer);
    for (uint32_t i = 1; i < 3; i++) {
        assert_true(tw_ring_peek(&p.writer, &entry) && entry.tag == i);
        tw_ring_skip(&p.writer, &entry);
    }
    assert_true(tw_ring_is_empty(&p.writer));
    close_pair(&p);
}

TEST(a_size_that_the_writer_has_not_paid_for_is_refused)
{
    pair p = open_pair();
    tw_ring_entry entry = {.size = (uint64_t)1 << 40};
    assert_int_equal(pwrite(p.writer.fd, &entry, sizeof entry, TW_RING_HEADER_SIZE + TW_RING_SIZE),
                     sizeof entry);
    tw_ring_own(&p.writer)->overflow = 2 * entry.size;
    assert_false(tw_ring_peek(&p.reader, &entry));
    close_pair(&p);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_that_sleeps_gets_each_frame_once_and_in_order),
        cmocka_unit_test(a_writer_takes_back_what_was_not_read),
        cmocka_unit_test(a_size_that_the_writer_has_not_paid_for_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
