#include "support.h"
#include "wire/copy.h"

#define HEADER "\x92\xd7T\x01\x01\x00\x00\x00\x00\x00\x00"
#define ANY "\x92\xd4T\x01"
#define SHARED(id) "\x93\xd4T\x0d" id
#define REF(id) "\x92\xd4T\x0e" id
#define OBJECT_OF_K "\x93\xd4T\x0b\xa1m\x81\xa1k"
/* A table of class "m" with the key "k", whose rows are [1], None and a shared [2]. */
#define TABLE "\x96\xd4T\x0c\xa1m\x91\xa1k\x91\x01\xc0" SHARED("\x07") "\x91\x02"

static tw_error error;
static tw_arena arena;
static tw_index shares;

/* A cursor over the items of the list that the frame holds. */
static tw_wire_cursor items_of(tw_span frame)
{
    tw_error_clear(&error);
    tw_arena_reset(&arena);
    assert_true(tw_index_frame(&shares, frame, TW_DEFAULT_LIMITS, &arena, &error));
    tw_wire_cursor c = tw_cursor_at(&shares, frame.data + strlen("\x92\xd7T") + 8, 1, &error);
    tw_item list;
    assert_true(tw_take(&c, &list));
    return list.inside;
}

static void assert_written(tw_writer *w, tw_span expected)
{
    assert_true(tw_writer_finish(w));
    assert_int_equal(tw_writer_size(w), expected.size);
    assert_memory_equal(w->start, expected.data, expected.size);
    free(w->start);
}

TEST(a_row_is_an_object_in_its_table_and_through_a_reference)
{
    tw_wire_cursor c = items_of(SPAN(HEADER "\x93" TABLE REF("\x07") "\x09"));
    tw_item table, row, pairs, key, cell;
    assert_true(tw_take(&c, &table) && tw_item_is_sequence(&table));
    assert_int_equal(table.inside.left, 3);

    assert_true(tw_take(&c, &row) && row.elsewhere && row.form == TW_FORM_OBJECT);
    assert_true(tw_span_is(row.name, "m"));
    assert_true(tw_take(&row.inside, &pairs) && pairs.token.family == TW_MAP);
    assert_true(tw_take(&pairs.inside, &key) && tw_span_is(key.token.bytes, "k"));
    assert_true(tw_take(&pairs.inside, &cell) && cell.token.u == 2);

    /* Rows that are not read, or only entered, are passed over. */
    assert_true(tw_take(&table.inside, &row) && tw_take(&table.inside, &row));
    assert_int_equal(row.token.family, TW_NIL);
    assert_true(tw_take(&c, &cell) && cell.token.u == 9 && c.left == 0);
}

TEST(an_excerpt_defines_a_shared_value_where_it_first_needs_it)
{
    tw_wire_cursor c = items_of(SPAN(HEADER "\x92" TABLE "\x92" REF("\x07") REF("\x07")));
    tw_item table;
    assert_true(tw_take(&c, &table));
    tw_writer w = tw_writer_on_heap(1000, &error);
    tw_begin_excerpt(&shares, 0, 1, &w);
    assert_true(tw_copy_to_excerpt(&c, &w));
    assert_written(&w, SPAN(HEADER "\x92" SHARED("\x07") OBJECT_OF_K "\x02" REF("\x07")));
}

TEST(an_expanded_value_stays_undeclared_in_a_field)
{
#define MESSAGE "\x94\xd7T\x01\x01\x00\x00\x00\x00\x00\x05\xa1M"
    tw_error_clear(&error);
    tw_writer w = tw_writer_on_heap(1000, &error);
    tw_expand_frame(SPAN(MESSAGE SHARED("\x00") "\x91\x01" REF("\x00")), TW_DEFAULT_LIMITS, &w);
    assert_written(&w, SPAN(MESSAGE ANY "\x91\x01" ANY "\x91\x01"));
}

TEST(sharing_that_breaks_the_format_is_refused)
{
    const struct {
        tw_span frame;
        const char *words;
    } cases[] = {
        {SPAN(HEADER "\x92" SHARED("\x00") "\x01" SHARED("\x00") "\x02"), "defined twice"},
        {SPAN(HEADER SHARED("\x00") "\x91" REF("\x00")), "before its end"},
        {SPAN(HEADER "\x92" REF("\x00") SHARED("\x00") "\x01"), "before its end"},
        {SPAN(HEADER SHARED("\x00") ANY "\x01"), "wrapped again"},
        {SPAN(HEADER "\x94\xd4T\x0c\xa1m\x91\xa1k\x90"), "does not match the keys"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_error_clear(&error);
        assert_false(tw_index_frame(&shares, cases[i].frame, TW_DEFAULT_LIMITS, &arena, &error));
        assert_error(error, TW_ERR_MALFORMED, cases[i].words);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_is_an_object_in_its_table_and_through_a_reference),
        cmocka_unit_test(an_excerpt_defines_a_shared_value_where_it_first_needs_it),
        cmocka_unit_test(an_expanded_value_stays_undeclared_in_a_field),
        cmocka_unit_test(sharing_that_breaks_the_format_is_refused),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tw_arena_reset(&arena);
    return failures;
}
