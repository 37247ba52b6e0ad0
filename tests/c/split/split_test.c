#include "split/split.h"

#include "sglang/frames.h"

typedef struct bench {
    tw_types types;
    tw_arena arena;
    tw_split_layout layout;
    tw_error error;
} bench;

static int set_up(void **state)
{
    bench *b = *state = calloc(1, sizeof *b);
    b->layout = (tw_split_layout){define_record(&b->types, "Batch", "ids a b"), 0,
                                  TW_SPLIT_NO_FIELD, TW_SPLIT_NO_FIELD, TW_SPLIT_NO_FIELD};
    return 0;
}

static int tear_down(void **state)
{
    bench *b = *state;
    tw_types_reset(&b->types);
    tw_arena_reset(&b->arena);
    free(b);
    return 0;
}

/* The part that has the rows whose digits are given. Empty on an error. */
static tw_span part_of(bench *b, tw_span frame, const char *digits)
{
    size_t rows[10], count = strlen(digits);
    for (size_t i = 0; i < count; i++)
        rows[i] = (size_t)(digits[i] - '0');
    tw_error_clear(&b->error);
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &b->error);
    tw_split split;
    tw_span part = {0};
    if (tw_split_open(&split, &b->layout, frame, TW_DEFAULT_LIMITS, &b->arena, &b->error) &&
        rows[count - 1] < split.rows && tw_split_write(&split, rows, count, &w))
        part = keep(&b->arena, written(&w));
    free(w.start);
    return part;
}

static void assert_part(bench *b, const char *batch, const char *rows, const char *expected)
{
    tw_span part = part_of(b, frame_of(&b->arena, b->layout.type, batch), rows);
    assert_string_equal(b->error.message, "");
    assert_span_equal(part, frame_of(&b->arena, b->layout.type, expected));
}

static void assert_refused(bench *b, const char *batch, const char *reason)
{
    assert_int_equal(part_of(b, frame_of(&b->arena, b->layout.type, batch), "1").size, 0);
    assert_says(b->error.message, reason);
}

TEST(lists_and_tuples_give_the_items_of_the_rows)
{
    assert_part(*state, "[3 'x 'y 'z  [3 1 nil true  tuple:3 [1 300 'b {1 'k 2", "02",
                "[2 'x 'z  [2 1 true  tuple:2 [1 300 {1 'k 2");
}

TEST(what_has_no_rows_goes_into_every_part)
{
    assert_part(*state, "[2 'x 'y  nil  object:2 'C 5", "1", "[1 'y  nil  object:2 'C 5");
}

TEST(a_list_that_ends_before_the_row_is_nil_if_it_may_be)
{
    bench *b = *state;
    b->layout.type = define_record(&b->types, "Batch", "ids a *b");
    assert_part(b, "[2 'x 'y  [1 7  [0", "1", "[1 'y  nil  [0");
}

TEST(a_dict_has_a_column_for_each_key)
{
    assert_part(*state, "[3 'x 'y 'z  {2 'full [3 1 2 3 'short [2 400 500  {0", "12",
                "[2 'y 'z  {2 'full [2 2 3 'short [2 500 nil  nil");
}

TEST(a_table_keeps_its_keys)
{
    assert_part(*state, "[3 'x 'y 'z  table:5 'C [1 'k [1 1 [1 2 any:1 3  nil", "12",
                "[2 'y 'z  table:4 'C [1 'k [1 2 any:1 3  nil");
}

TEST(a_buffer_is_cut_along_its_first_axis)
{
    assert_part(*state, "[3 'x 'y 'z  tensor:4 [2 3 2 'uint8 #aabbcc 'cuda  nil", "02",
                "[2 'x 'z  tensor:4 [2 2 2 'uint8 #aacc 'cuda  nil");
}

TEST(a_stack_stays_one_for_several_rows_and_not_for_one)
{
    ((bench *)*state)->layout.stacked = 1;
    const char *batch = "[3 'x 'y 'z  [1 tensor:3 [2 3 2 'uint8 #aabbcc  nil";
    assert_part(*state, batch, "12", "[2 'y 'z  [1 tensor:3 [2 2 2 'uint8 #bbcc  nil");
    assert_part(*state, batch, "1", "[1 'y  [1 tensor:3 [1 2 'uint8 #bb  nil");
}

TEST(a_flat_column_gets_new_offsets)
{
    bench *b = *state;
    b->layout.flat = 1;
    b->layout.offsets = 2;
    assert_part(b, "[3 'x 'y 'z  [5 1 2 3 4 5  [4 0 2 3 5", "02", "[2 'x 'z  [4 1 2 4 5  [3 0 2 4");
    assert_refused(b, "[2 'x 'y  [2 1 2  [3 0 2 1", "b must rise from 0 to at most 2");
    assert_refused(b, "[2 'x 'y  [2 1 2  [3 0 1 3", "b must rise from 0 to at most 2");
    assert_refused(b, "[2 'x 'y  [2 1 2  [2 0 1", "b must be 3 offsets");
}

TEST(a_part_gets_the_shared_values_that_it_refers_to_once)
{
    assert_part(*state, "[3 'x 'y 'z  [3 shared:2 1 [1 shared:2 2 [0 ref:1 2 ref:1 1  nil", "12",
                "[2 'y 'z  [2 shared:2 2 [0 shared:2 1 [1 ref:1 2  nil");
}

TEST(a_shared_row_of_a_table_can_stand_anywhere)
{
    assert_part(*state, "[2 'x 'y  table:4 'C [1 'k shared:2 1 [1 7 [1 8  [2 nil ref:1 1", "1",
                "[1 'y  any:1 [1 object:2 'C {1 'k 8  [1 shared:2 1 object:2 'C {1 'k 7");
    assert_part(*state, "[2 'x 'y  table:4 'C [0 shared:2 1 [0 [0  nil", "1",
                "[1 'y  any:1 [1 object:2 'C {0  nil");
}

TEST(a_column_that_refers_to_another_is_split_too)
{
    assert_part(*state, "[2 'x 'y  shared:2 1 [2 5 6  ref:1 1", "1",
                "[1 'y  any:1 [1 6  any:1 [1 6");
}

TEST(what_cannot_be_split_is_refused_with_its_cause)
{
    assert_refused(*state, "[2 'x 'y  pickle:1 #p  nil", "a cannot be split");
    assert_refused(*state, "[2 'x 'y  nil  tensor:3 [1 3 'uint8 #abc", "b cannot be split");
    assert_refused(*state, "'x  nil  nil", "ids must be a list");
    assert_refused(*state, "[2 'x 'y  [2 0 shared:2 1 [1 ref:1 1  nil", "used before its end");
    assert_refused(*state, "[2 'x 'y  [2 shared:2 1 [0 shared:2 1 [0  nil", "defined twice");
}

/* A dict of many columns: references to one long list, or empty lists in a long batch. */
static void assert_wide_dict_refused(bench *b, bool by_reference)
{
    enum {
        ROWS = 5000
    };
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &b->error);
    tw_write_header(&w, b->layout.type->fingerprint, 4);
    tw_set_frame_flags(&w, TW_FLAG_SHARED);
    tw_write_str(&w, b->layout.type->name);
    tw_write_length(&w, TW_ARRAY, by_reference ? 2 : ROWS);
    for (size_t i = 0; i < (by_reference ? 2 : ROWS); i++)
        tw_write_nil(&w);
    tw_write_form(&w, TW_FORM_SHARED, 2);
    tw_write_uint(&w, 0);
    tw_write_length(&w, TW_ARRAY, ROWS);
    for (size_t i = 0; i < ROWS; i++)
        tw_write_nil(&w);
    tw_write_length(&w, TW_MAP, ROWS);
    for (size_t key = 0; key < ROWS; key++) {
        tw_write_uint(&w, key);
        if (by_reference) {
            tw_write_form(&w, TW_FORM_REF, 1);
            tw_write_uint(&w, 0);
        } else {
            tw_write_length(&w, TW_ARRAY, 0);
        }
    }
    assert_int_equal(part_of(b, written(&w), "1").size, 0);
    assert_error(b->error, TW_ERR_LIMIT, "expand past the limit");
    free(w.start);
}

TEST(columns_that_all_refer_to_one_long_list_are_refused)
{
    assert_wide_dict_refused(*state, true);
}

TEST(a_dict_whose_gaps_would_be_filled_past_the_limit_is_refused)
{
    assert_wide_dict_refused(*state, false);
}

TEST(a_damaged_batch_gives_an_error_or_whole_msgpack)
{
    bench *b = *state;
    b->layout.stacked = 2;
    tw_span frame = frame_of(&b->arena, b->layout.type,
                             "[2 'x 'y  {3 'k table:4 'C [1 'k shared:2 1 [1 7 ref:1 1 "
                             "'l shared:2 2 tuple:2 1 [0 'm ref:1 2  [1 tensor:3 [1 2 'uint8 #ab");
    assert_int_not_equal(part_of(b, frame, "1").size, 0);
    uint8_t *copy = exact_copy(frame.data, frame.size);
    for (size_t i = 0; i < frame.size * 256; i++) {
        memcpy(copy, frame.data, frame.size);
        copy[i / 256] = (uint8_t)i;
        bench scratch = {.layout = b->layout};
        tw_span part = part_of(&scratch, (tw_span){copy, frame.size}, "1");
        if (part.size > 0) {
            tw_reader r = tw_reader_of(part, &scratch.error);
            assert_true(tw_skip(&r, 1) && tw_expect_end(&r));
        }
        tw_arena_reset(&scratch.arena);
    }
    free(copy);
}

#define WITH_FIXTURE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_FIXTURE(lists_and_tuples_give_the_items_of_the_rows),
        WITH_FIXTURE(what_has_no_rows_goes_into_every_part),
        WITH_FIXTURE(a_list_that_ends_before_the_row_is_nil_if_it_may_be),
        WITH_FIXTURE(a_dict_has_a_column_for_each_key),
        WITH_FIXTURE(a_table_keeps_its_keys),
        WITH_FIXTURE(a_buffer_is_cut_along_its_first_axis),
        WITH_FIXTURE(a_stack_stays_one_for_several_rows_and_not_for_one),
        WITH_FIXTURE(a_flat_column_gets_new_offsets),
        WITH_FIXTURE(a_part_gets_the_shared_values_that_it_refers_to_once),
        WITH_FIXTURE(a_shared_row_of_a_table_can_stand_anywhere),
        WITH_FIXTURE(a_column_that_refers_to_another_is_split_too),
        WITH_FIXTURE(what_cannot_be_split_is_refused_with_its_cause),
        WITH_FIXTURE(columns_that_all_refer_to_one_long_list_are_refused),
        WITH_FIXTURE(a_dict_whose_gaps_would_be_filled_past_the_limit_is_refused),
        WITH_FIXTURE(a_damaged_batch_gives_an_error_or_whole_msgpack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
