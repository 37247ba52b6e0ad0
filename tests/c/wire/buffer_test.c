#include "wire/buffer.h"

#include "support.h"

static bool read_any_dialect(tw_span input, tw_buffer_kind kind, tw_buffer *buffer, tw_error *error)
{
    tw_reader r = tw_reader_of(input, error);
    tw_token token = {0};
    tw_form_head head = {0};
    if (!tw_read_head(&r, &token, &head))
        return false;
    if (token.family == TW_EXT)
        return tw_is_buffer_ext(&token) && tw_read_buffer_ext(&r, &token, buffer);
    return tw_read_buffer(&r, kind, head.form ? head.count : token.count, buffer);
}

TEST(each_kind_survives_each_dialect)
{
    const tw_buffer buffers[] = {
        {.kind = TW_BUFFER_ARRAY,
         .dtype = SPAN("h"),
         .data = SPAN("abcd"),
         .ndim = 1,
         .shape = {2}},
        {.kind = TW_BUFFER_TENSOR,
         .dtype = SPAN("bfloat16"),
         .device = SPAN("cuda:1"),
         .data = SPAN("abcd"),
         .ndim = 2,
         .shape = {1, 2}},
        {.kind = TW_BUFFER_NDARRAY, .dtype = SPAN("<U1"), .data = SPAN("a\0\0\0")},
        {.kind = TW_BUFFER_NDARRAY, .dtype = SPAN("<f8"), .ndim = 2, .shape = {0, 3}},
    };
    for (size_t i = 0; i < TW_COUNT(buffers); i++) {
        for (tw_dialect dialect = TW_DIALECT_TUPLE; dialect <= TW_DIALECT_FORM; dialect++) {
            tw_error error = {0};
            tw_writer w = tw_writer_on_heap(1000, &error);
            tw_write_buffer(&w, dialect, &buffers[i]);
            tw_buffer got = {.kind = TW_BUFFER_ARRAY};
            assert_true(read_any_dialect(written(&w), buffers[i].kind, &got, &error));
            assert_int_equal(got.kind, buffers[i].kind);
            assert_span_equal(got.dtype, buffers[i].dtype);
            assert_span_equal(got.device, buffers[i].device);
            assert_span_equal(got.data, buffers[i].data);
            assert_int_equal(got.ndim, buffers[i].ndim);
            assert_memory_equal(got.shape, buffers[i].shape, sizeof got.shape);
            free(w.start);
        }
    }
}

TEST(item_sizes_follow_each_librarys_names)
{
    assert_int_equal(tw_item_size(TW_BUFFER_ARRAY, SPAN("q")), 8);
    assert_int_equal(tw_item_size(TW_BUFFER_TENSOR, SPAN("bool")), 1);
    assert_int_equal(tw_item_size(TW_BUFFER_TENSOR, SPAN("float8_e4m3fn")), 1);
    assert_int_equal(tw_item_size(TW_BUFFER_TENSOR, SPAN("float4_e2m1fn_x2")), 1);
    assert_int_equal(tw_item_size(TW_BUFFER_TENSOR, SPAN("complex128")), 16);
    assert_int_equal(tw_item_size(TW_BUFFER_NDARRAY, SPAN(">U12")), 48);
    assert_int_equal(tw_item_size(TW_BUFFER_NDARRAY, SPAN("<M8[25ms]")), 8);
    assert_int_equal(tw_item_size(TW_BUFFER_NDARRAY, SPAN("{\"itemsize\": 4}")), 0);
}

TEST(a_buffer_whose_parts_disagree_is_refused)
{
    const struct {
        tw_buffer_kind kind;
        tw_span bytes;
        const char *words;
    } cases[] = {
        {TW_BUFFER_ARRAY, SPAN("\x92\xa1x\xc4\x00"), "unknown typecode"},
        {TW_BUFFER_ARRAY, SPAN("\x92\xa1h\xc4\x01z"), "not whole items"},
        {TW_BUFFER_ARRAY, SPAN("\x91\xa1h"), "array of 1 items"},
        {TW_BUFFER_ARRAY, SPAN("\xd6\x01\0\0\0\x09"), "cut short"},
        {TW_BUFFER_TENSOR, SPAN("\x93\x91\x02\xa4int8\xc4\x01z"), "do not fit"},
        {TW_BUFFER_TENSOR, SPAN("\x93\x91\x00\xa4int8\xc4\x01z"), "do not fit"},
        {TW_BUFFER_TENSOR, SPAN("\x93\x91\xff\xa4int8\xc4\x00"), "a dimension must be"},
        {TW_BUFFER_TENSOR, SPAN("\x93\x90\xa4int8\xa1z"), "must be bytes"},
        {TW_BUFFER_TENSOR,
         SPAN("\x93\x92\xcf\0\0\0\x01\0\0\0\0\xcf\0\0\0\x01\0\0\0\0\xa4int8\xc4\x00"), "overflows"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_error error = {0};
        tw_buffer buffer;
        assert_false(read_any_dialect(cases[i].bytes, cases[i].kind, &buffer, &error));
        assert_non_null(strstr(error.message, cases[i].words));
    }
}

TEST(references_to_slots_are_found_wherever_they_lie)
{
    tw_buffer pooled = {.kind = TW_BUFFER_TENSOR,
                        .dtype = SPAN("int8"),
                        .pooled = true,
                        .part = {UINT64_MAX, 64, 6},
                        .ndim = 1,
                        .shape = {6}};
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(1000, &error);
    tw_write_header(&w, 0, 1);
    tw_write_form(&w, TW_FORM_TUPLE, 3);
    tw_write_buffer(&w, TW_DIALECT_FORM, &pooled);
    tw_write_bin(&w, SPAN("\x97\xd4T\x10 only looks like one"));
    tw_write_buffer(&w, TW_DIALECT_TUPLE, &pooled);

    tw_reader r = tw_reader_of(written(&w), &error);
    size_t found = 0;
    for (tw_slot_part part; tw_next_slot_part(&r, &part); found++)
        assert_memory_equal(&part, &pooled.part, sizeof part);
    assert_int_equal(found, 2);
    assert_int_equal(error.status, TW_OK);
    free(w.start);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_survives_each_dialect),
        cmocka_unit_test(item_sizes_follow_each_librarys_names),
        cmocka_unit_test(a_buffer_whose_parts_disagree_is_refused),
        cmocka_unit_test(references_to_slots_are_found_wherever_they_lie),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
