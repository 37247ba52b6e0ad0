/* Both sides have one mapping here, so that ThreadSanitizer can see them race. */
#include "shm/ring.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shm/memory.h"
#include "support.h"

enum {
    FRAMES = 50000,
    LARGEST = 3000,
};

typedef struct pair {
    tw_ring writer, reader;
    tw_segment view; /* the reader's, of the writer's mapping */
    unsigned takers[FRAMES];
} pair;

static void extend(tw_ring *writer, size_t size)
{
    tw_segment *segment;
    int fd = tw_segment_create(&segment, size);
    assert_true(fd >= 0);
    tw_close(&fd);
    tw_ring_extend(writer, segment, writer->head.frame);
}

static pair *open_pair(void)
{
    pair *p = calloc(1, sizeof *p);
    int fd = tw_ring_create(&p->writer);
    assert_true(fd >= 0);
    tw_close(&fd);
    extend(&p->writer, TW_SMALLEST_SEGMENT);
    p->view = *p->writer.head.segment;
    p->reader.state = p->writer.state;
    tw_ring_extend(&p->reader, &p->view, 0);
    return p;
}

static void close_pair(pair *p)
{
    tw_ring_close(&p->writer);
    free(p);
}

static size_t size_of(uint64_t frame)
{
    return frame * 7919 % (frame % 5 ? 40 : LARGEST);
}

static void write_next(tw_ring *writer)
{
    uint8_t bytes[LARGEST];
    memset(bytes, (uint8_t)writer->head.frame, sizeof bytes);
    tw_ring_write(writer, (tw_span){bytes, size_of(writer->head.frame)}, writer->head.frame % 2);
}

static bool is_right(const tw_ring_cursor *c, tw_ring_entry entry)
{
    uint8_t bytes[LARGEST], expected[LARGEST];
    if (entry.size != size_of(c->frame) || entry.mark != c->frame % 2)
        return false;
    tw_ring_copy(c, entry, bytes);
    return memcmp(bytes, memset(expected, (uint8_t)c->frame, entry.size), entry.size) == 0;
}

static void *read_all(void *argument)
{
    pair *p = argument;
    tw_ring *r = &p->reader;
    for (tw_ring_entry entry; r->tail.frame < FRAMES; tw_ring_release(r, entry)) {
        while (tw_ring_is_empty(r))
            (void)sched_yield();
        if (!tw_ring_peek(&r->tail, &entry))
            abort();
        if (tw_ring_claim(r))
            p->takers[r->tail.frame] += is_right(&r->tail, entry) ? 1U : 2U;
    }
    return NULL;
}

TEST(each_frame_goes_whole_to_the_reader_or_back_to_the_writer)
{
    pair *p = open_pair();
    tw_ring *w = &p->writer;
    uint64_t seed = 1, revoked = 0;
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, read_all, p), 0);
    while (w->head.frame < FRAMES) {
        while (!tw_ring_fits(w, size_of(w->head.frame)))
            (void)sched_yield();
        write_next(w);
        if (next_random(&seed) % 64)
            continue;
        for (uint64_t frame = tw_ring_revoke(w); frame < w->head.frame && frame < FRAMES;
             frame++, revoked++)
            p->takers[frame]++;
    }
    assert_int_equal(pthread_join(reader, NULL), 0);
    for (size_t i = 0; i < FRAMES; i++)
        assert_int_equal(p->takers[i], 1);
    assert_in_range(revoked, 1, FRAMES - 1);
    close_pair(p);
}

TEST(a_backlog_goes_on_in_larger_segments_which_are_freed_as_it_is_read)
{
    pair *p = open_pair();
    tw_ring *w = &p->writer;
    while (w->head.frame < 2000) {
        if (!tw_ring_fits(w, size_of(w->head.frame)))
            extend(w, tw_ring_next_size(w, size_of(w->head.frame)));
        write_next(w);
    }
    assert_in_range(w->segment_count, 7, 9);
    tw_ring_entry entry;
    for (tw_ring_cursor c = w->tail; c.frame < w->head.frame; tw_ring_pass(&c, entry))
        assert_true(tw_ring_peek(&c, &entry) && is_right(&c, entry));

    w->state->released = UINT64_MAX; /* what is not claimed stays, whatever the reader says */
    assert_int_equal(tw_ring_reap(w), w->head.bytes);
    w->state->claimed = UINT64_MAX;
    assert_int_equal(tw_ring_reap(w), 0);
    assert_int_equal(w->segment_count, 1);
    close_pair(p);
}

TEST(an_entry_that_is_larger_than_its_segment_is_refused)
{
    pair *p = open_pair();
    tw_ring_entry entry = {.size = TW_SMALLEST_SEGMENT};
    memcpy(p->view.bytes, &entry, sizeof entry);
    assert_false(tw_ring_peek(&p->reader.tail, &entry));
    close_pair(p);
}

TEST(a_reader_cannot_write_to_a_segment_or_be_made_to_pay_for_one)
{
    tw_segment *segment;
    int fd = tw_segment_create(&segment, TW_SMALLEST_SEGMENT);
    assert_true(mmap(NULL, TW_SMALLEST_SEGMENT, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);
    assert_int_equal(pwrite(fd, "x", 1, 0), -1);
    assert_int_equal(ftruncate(fd, 1L << 30), 0);
    assert_null(tw_segment_open(fd, 1L << 30));
    tw_segment_close(segment);
    tw_close(&fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_frame_goes_whole_to_the_reader_or_back_to_the_writer),
        cmocka_unit_test(a_backlog_goes_on_in_larger_segments_which_are_freed_as_it_is_read),
        cmocka_unit_test(an_entry_that_is_larger_than_its_segment_is_refused),
        cmocka_unit_test(a_reader_cannot_write_to_a_segment_or_be_made_to_pay_for_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
