#include "wire/pooled.h"

#include "support.h"

static tw_buffer buffer_of(const char *dtype, size_t ndim, size_t size)
{
    tw_buffer buffer = {TW_BUFFER_NDARRAY, true, tw_span_of(dtype), .part = {1, 0, size},
                        .ndim = ndim};
    for (size_t i = 0; i < ndim; i++)
        buffer.shape[i] = i + 1 < ndim ? 1 : size / tw_item_size(buffer.kind, buffer.dtype);
    return buffer;
}

/* A frame with a text of `lead` bytes, and then the buffer twice. */
static tw_span frame_of(const tw_buffer *buffer, size_t lead)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_write_header(&w, 0, 1);
    tw_set_frame_flags(&w, TW_FLAG_POOLED);
    tw_write_length(&w, TW_ARRAY, 3);
    tw_write_str(&w, (tw_span){(const uint8_t *)"0123456789", lead});
    tw_write_buffer(&w, TW_DIALECT_TUPLE, buffer);
    tw_write_buffer(&w, TW_DIALECT_TUPLE, buffer);
    return written(&w);
}

/* Returns where in the frame the data of each buffer starts, or-ed together. */
static size_t inline_and_check(const tw_buffer *sent, size_t lead)
{
    const tw_span frame = frame_of(sent, lead);
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_pooled_copy copy = tw_pooled_begin(frame, false, &w);
    for (tw_slot_part part; tw_pooled_next(&copy, &part);)
        memset(tw_pooled_make_room(&copy, part.size), 7, part.size);
    assert_true(tw_pooled_finish(&copy));
    assert_int_equal(tw_frame_flags(written(&w)), 0);
    assert_true(tw_writer_size(&w) <= frame.size + 2 * (sent->part.size + TW_MOST_GROWTH));

    tw_reader r = tw_reader_of(written(&w), &error);
    tw_token token = {0};
    tw_form_head head;
    assert_true(tw_read_head(&r, &token, &head) && tw_read(&r, &token) && tw_skip(&r, 1));
    size_t offsets = 0;
    for (int i = 0; i < 2; i++) {
        tw_buffer got;
        if (!tw_read(&r, &token) || !tw_read_buffer(&r, sent->kind, token.count, &got))
            break;
        assert_span_equal(got.dtype, sent->dtype);
        assert_int_equal(got.ndim, sent->ndim);
        assert_memory_equal(got.shape, sent->shape, got.ndim * sizeof *got.shape);
        assert_int_equal(got.data.size, sent->part.size);
        assert_int_equal(got.data.data[got.data.size - 1], 7);
        offsets |= (size_t)(got.data.data - w.start);
    }
    assert_string_equal(error.message, "");
    assert_true(tw_expect_end(&r));
    free(w.start);
    free((void *)frame.data);
    return offsets;
}

TEST(a_large_buffer_is_aligned_wherever_it_stands)
{
    static const size_t dimensions[] = {1, 2, 15, 16, TW_MAX_DIMS};
    for (size_t lead = 0; lead <= TW_BUFFER_ALIGNMENT; lead++) {
        for (size_t i = 0; i < TW_COUNT(dimensions); i++) {
            const tw_buffer buffer =
                buffer_of(i % 2 ? "<f8" : "|u1", dimensions[i], TW_LARGE_BUFFER);
            assert_int_equal(inline_and_check(&buffer, lead) % TW_BUFFER_ALIGNMENT, 0);
        }
    }
}

TEST(a_buffer_that_is_small_or_has_no_shape_is_copied_as_it_is)
{
    const tw_buffer small = buffer_of("<f4", 2, 8), scalar = buffer_of("|V65536", 0, 65536);
    (void)inline_and_check(&small, 0);
    (void)inline_and_check(&scalar, 0);
}

TEST(a_form_can_be_given_another_part)
{
    tw_buffer buffer = buffer_of("|u1", 1, 10);
    const tw_span frame = frame_of(&buffer, 3);
    buffer.part = (tw_slot_part){UINT64_MAX, 1 << 20, 10};
    const tw_span expected = frame_of(&buffer, 3);
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_pooled_copy copy = tw_pooled_begin(frame, true, &w);
    for (tw_slot_part part; tw_pooled_next(&copy, &part);)
        tw_pooled_replace(&copy, buffer.part);
    assert_true(tw_pooled_finish(&copy));
    assert_span_equal(written(&w), expected);
    free(w.start);
    free((void *)frame.data);
    free((void *)expected.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_buffer_is_aligned_wherever_it_stands),
        cmocka_unit_test(a_buffer_that_is_small_or_has_no_shape_is_copied_as_it_is),
        cmocka_unit_test(a_form_can_be_given_another_part),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
