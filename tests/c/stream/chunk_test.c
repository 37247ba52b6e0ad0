#include "stream/chunk.h"

#include <stdio.h>

#include "support.h"

TEST(a_chunk_is_framed_and_found_again)
{
    static uint8_t filler[0x10000];
    for (size_t i = 0; i < sizeof filler; i++)
        filler[i] = (uint8_t)"\r\n0"[i % 3];
    const size_t sizes[] = {1, 9, 0xa, 0xf, 0x10, 0xff, 0x100, 0xabcd, 0x10000, 2};
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(PTRDIFF_MAX, &error); /* one for all, as a stream has */
    for (size_t i = 0; i < TW_COUNT(sizes); i++) {
        const tw_span data = {filler, sizes[i]};
        tw_chunk_begin(&w);
        tw_write_raw(&w, data);
        const tw_span chunk = tw_chunk_end(&w);

        char head[32];
        const size_t head_size = (size_t)snprintf(head, sizeof head, "%zx\r\n", data.size);
        assert_int_equal(chunk.size, head_size + data.size + 2);
        assert_memory_equal(chunk.data, head, head_size);
        assert_memory_equal(chunk.data + head_size, data.data, data.size);
        assert_memory_equal(chunk.data + head_size + data.size, "\r\n", 2);

        tw_span found;
        assert_true(tw_chunk_data(chunk, &found));
        assert_ptr_equal(found.data, chunk.data + head_size);
        assert_int_equal(found.size, data.size);
    }
    free(w.start);
}

static bool is_chunk(tw_span bytes)
{
    uint8_t *copy = exact_copy(bytes.data, bytes.size);
    const bool has_data = tw_chunk_data((tw_span){copy, bytes.size}, &(tw_span){0});
    free(copy);
    return has_data;
}

TEST(only_exactly_one_chunk_with_data_is_found)
{
    static const char *const others[] = {
        "0\r\n\r\n",           "1\r\nab\r\n",
        "3\r\nab\r\n",         "02\r\nab\r\n",
        "A\r\n0123456789\r\n", "2;x=y\r\nab\r\n",
        "2\nab\r\n",           "2\r\nab\n\n",
        "2\r\nab\r\r",         "\r\nab\r\n",
        "data: {}\n\n",        "1\r\na\r\n1\r\nb\r\n",
        "1\r\na\r\n0\r\n\r\n", "10000000000000002\r\nab\r\n",
    };
    for (size_t i = 0; i < TW_COUNT(others); i++)
        assert_false(is_chunk(tw_span_of(others[i])));
    assert_false(tw_chunk_data((tw_span){0}, &(tw_span){0}));
}

TEST(a_chunk_that_is_cut_short_is_not_found)
{
    const tw_span whole = SPAN("a\r\n0123\r\n6789\r\n");
    for (size_t size = 0; size <= whole.size; size++)
        assert_int_equal(is_chunk((tw_span){whole.data, size}), size == whole.size);
}

TEST(a_writer_that_fails_gives_no_part_of_a_chunk)
{
    const tw_span data = SPAN("twenty bytes of data");
    size_t whole = 0, empty = 0;
    for (size_t limit = 0; limit < 64; limit++) {
        tw_error error = {0};
        tw_writer w = tw_writer_on_heap(limit, &error);
        tw_chunk_begin(&w);
        tw_write_raw(&w, data);
        const tw_span chunk = tw_chunk_end(&w);
        whole +=
            error.status == TW_OK && tw_span_equal(chunk, SPAN("14\r\ntwenty bytes of data\r\n"));
        empty += error.status == TW_ERR_LIMIT && chunk.size == 0;
        free(w.start);
    }
    assert_true(whole > 0 && empty > 0);
    assert_int_equal(whole + empty, 64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chunk_is_framed_and_found_again),
        cmocka_unit_test(only_exactly_one_chunk_with_data_is_found),
        cmocka_unit_test(a_chunk_that_is_cut_short_is_not_found),
        cmocka_unit_test(a_writer_that_fails_gives_no_part_of_a_chunk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
