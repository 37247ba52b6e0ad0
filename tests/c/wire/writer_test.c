#include "wire/writer.h"

#include "support.h"
#include "wire/reader.h"

TEST(an_integer_takes_its_shortest_encoding)
{
    const struct {
        int64_t value;
        size_t size;
    } cases[] = {{127, 1},        {128, 2},
                 {255, 2},        {256, 3},
                 {65535, 3},      {65536, 5},
                 {-32, 1},        {-33, 2},
                 {-128, 2},       {-129, 3},
                 {-32768, 3},     {-32769, 5},
                 {INT32_MIN, 5},  {INT32_MIN - 1LL, 9},
                 {UINT32_MAX, 5}, {UINT32_MAX + 1LL, 9}};
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        uint8_t bytes[TW_MAX_HEAD];
        assert_int_equal(tw_pack_int(bytes, cases[i].value) - bytes, cases[i].size);
    }
}

TEST(what_is_written_is_read_back)
{
    static const uint8_t filler[70000];
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        int64_t number = (int64_t)next_random(&seed) / ((int64_t)1 << next_random(&seed) % 63);
        tw_span bytes = {filler, next_random(&seed) % sizeof filler >> next_random(&seed) % 17};
        tw_error error = {0};
        tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
        tw_write_int(&w, number);
        tw_write_float(&w, (double)number);
        tw_write_str(&w, bytes);
        tw_write_bin(&w, bytes);
        tw_write_ext_head(&w, 9, bytes.size);
        tw_write_raw(&w, bytes);
        assert_true(tw_writer_finish(&w));

        tw_reader r = tw_reader_of(written(&w), &error);
        tw_token token;
        assert_true(tw_expect(&r, TW_INT, "it", &token) && token.i == number);
        assert_true(tw_expect(&r, TW_FLOAT, "it", &token) && token.real == (double)number);
        assert_true(tw_expect(&r, TW_STR, "it", &token) && token.bytes.size == bytes.size);
        assert_true(tw_expect(&r, TW_BIN, "it", &token) && token.bytes.size == bytes.size);
        assert_true(tw_expect(&r, TW_EXT, "it", &token) && token.bytes.size == bytes.size);
        assert_true(token.ext_type == 9 && tw_expect_end(&r));
        free(w.start);
    }
}

TEST(the_size_limit_is_exact)
{
    for (size_t count = 10; count <= 30; count++) {
        tw_error error = {0};
        tw_writer w = tw_writer_on_heap(10, &error);
        for (size_t i = 0; i < count; i++)
            tw_write_int(&w, 1);
        assert_int_equal(tw_writer_finish(&w), count == 10);
        assert_int_equal(error.status, count == 10 ? TW_OK : TW_ERR_LIMIT);
        free(w.start);
    }
}

static uint8_t *refuse(tw_writer *w, size_t capacity)
{
    (void)w, (void)capacity;
    return NULL;
}

TEST(after_a_failed_allocation_nothing_more_is_written)
{
    uint8_t room[12];
    tw_error error = {0};
    tw_writer w = {room, room, room + sizeof room, 1000, refuse, &error};
    tw_write_str(&w, SPAN("more than twelve bytes"));
    size_t size = tw_writer_size(&w);
    tw_write_nil(&w);
    assert_int_equal(tw_writer_size(&w), size);
    assert_false(tw_writer_finish(&w));
    assert_error(error, TW_ERR_MEMORY, "no memory");
}

TEST(a_length_past_32_bits_is_refused)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_write_length(&w, TW_ARRAY, (size_t)UINT32_MAX + 1);
    assert_error(error, TW_ERR_LIMIT, "32 bits");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_integer_takes_its_shortest_encoding),
        cmocka_unit_test(what_is_written_is_read_back),
        cmocka_unit_test(the_size_limit_is_exact),
        cmocka_unit_test(after_a_failed_allocation_nothing_more_is_written),
        cmocka_unit_test(a_length_past_32_bits_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
