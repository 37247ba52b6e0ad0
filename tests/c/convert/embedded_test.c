#include "message/view.h"

#include "messages.h"
#include "pickle/writer.h"

static tw_error error;

/* A stock Job whose `extra` is a list of `count` values, which the caller writes. */
static tw_writer begin_job(size_t count)
{
    schema->handle_class = tw_span_of("m.Handle"); /* as in a schema with SGLang's extensions */
    tw_error_clear(&error);
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    tw_write_raw(&w, SPAN("\x98\xa3Job\x90\xc0\xc0\xc0\x01\xa0"));
    tw_write_length(&w, TW_ARRAY, count);
    return w;
}

static void write_pickled(tw_writer *w, tw_span pickle)
{
    tw_write_ext_head(w, TW_EXT_PICKLED_VALUE, pickle.size);
    tw_write_raw(w, pickle);
}

static size_t count_readable(tw_message *job)
{
    size_t count = 0;
    for (tw_cursor c = tw_items(tw_get(tw_root(job), "extra")); tw_next(&c);)
        count += tw_kind_of(c.value) != TW_VALUE_ABSENT;
    return count;
}

TEST(a_run_of_pickles_with_bad_ones_is_not_read_again_for_each)
{
    tw_writer w = begin_job(1000);
    for (size_t i = 0; i < 1000; i++)
        write_pickled(&w, i < 500 ? SPAN("\x80\x05N.") : SPAN("\x80\x05"));
    tw_message *job = decode(written(&w));
    for (int pass = 0; pass < 2; pass++) {
        tw_error_clear(&error);
        assert_int_equal(count_readable(job), 500);
        assert_in_range(job->failed_opens, 1, 3);
        assert_false(tw_message_check(job, &error));
        assert_error(error, TW_ERR_UNSUPPORTED, "Job.extra[500]");
    }
    tw_message_free(job);
    free(w.start);
}

TEST(what_a_pickle_expands_to_counts_even_if_it_is_dropped)
{
    /* A Pen whose `ink` is set 3,000 times, to the same 1,000 bytes. */
    static const uint8_t ink[1000];
    tw_writer w = begin_job(20), pen = tw_writer_on_heap(w.max_size, &error);
    tw_pickle_begin(&pen);
    tw_pickle_name(&pen, SPAN("t.Pen"));
    tw_write_raw(&pen, SPAN(")\x81}(\x8c\x03ink"));
    tw_pickle_bytes(&pen, (tw_span){ink, sizeof ink});
    tw_write_raw(&pen, SPAN("q\0"));
    for (size_t i = 1; i < 3000; i++)
        tw_write_raw(&pen, SPAN("\x8c\x03inkh\0"));
    tw_write_raw(&pen, SPAN("ub."));
    for (size_t i = 0; i < 20; i++)
        write_pickled(&w, written(&pen));

    tw_message *job = decode(written(&w));
    assert_in_range(count_readable(job), 5, 9);
    assert_false(tw_message_check(job, &error));
    assert_error(error, TW_ERR_LIMIT, "limit of");
    tw_message_free(job);
    free(pen.start);
    free(w.start);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_of_pickles_with_bad_ones_is_not_read_again_for_each),
        cmocka_unit_test(what_a_pickle_expands_to_counts_even_if_it_is_dropped),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
