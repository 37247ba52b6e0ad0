#include "stream/template.h"

#include "library/heap.h"
#include "messages.h"

static const tw_hole_key keys[] = {
    {{(const uint8_t *)"text", 4}, TW_HOLE_TEXT, 0},
    {{(const uint8_t *)"ids", 3}, TW_HOLE_TOKENS, 0},
    {{(const uint8_t *)"done", 4}, TW_HOLE_COUNT, 0},
    {{(const uint8_t *)"thought", 7}, TW_HOLE_COUNT, 1},
    {{(const uint8_t *)"total", 5}, TW_HOLE_TOTAL, 0},
    {{(const uint8_t *)"third", 5}, TW_HOLE_COUNT, TW_STEP_COUNTS},
};
static const tw_event_style deltas = {keys, TW_COUNT(keys), false};
static const tw_event_style cumulative = {keys, TW_COUNT(keys), true};

/* The step from which every template here is learned, and two that follow it. */
static const tw_step first = {{(const uint8_t *)"n", 1}, (const int64_t[]){5}, 1, {9, 2}};
static const tw_step second = {
    {(const uint8_t *)"\"é\n", 4}, (const int64_t[]){60, -7}, 2, {11, 3}};
static const tw_step silent = {.counts = {11, 3}};

/* The chunk of an event in which ' stands for ". It lasts until the next call. */
static tw_span chunk_of(const char *event)
{
    static char chunk[8192];
    (void)snprintf(chunk, sizeof chunk, "%zx\r\n%s\r\n", strlen(event), quoted(event));
    return tw_span_of(chunk);
}

/* The chunk is freed at once, since a template borrows nothing. */
static tw_template *learn(const tw_event_style *style, const char *event)
{
    const tw_span chunk = chunk_of(event);
    uint8_t *copy = exact_copy(chunk.data, chunk.size);
    tw_error error = {0};
    tw_template *template = tw_template_learn(style, (tw_span){copy, chunk.size}, &first, &error);
    free(copy);
    assert_int_equal(error.status, TW_OK);
    return template;
}

static void assert_renders(tw_template *template, const tw_step *step, const char *event)
{
    assert_non_null(template);
    tw_error error = {0};
    tw_writer out = tw_writer_on_heap(PTRDIFF_MAX, &error);
    const tw_span chunk = tw_template_render(template, step, &out);
    if (!tw_span_equal(chunk, chunk_of(event)))
        fail_msg("\"%.*s\" is not the chunk of \"%s\"", (int)chunk.size, chunk.data, event);
    free(out.start);
}

static void assert_refused(const tw_event_style *style, const char *event)
{
    if (learn(style, event))
        fail_msg("a template was learned from %s", event);
}

TEST(an_event_has_the_text_tokens_and_counts_of_its_step)
{
    const char *learned = "data: {'text':'n','ids':[5],'u':{'done':9,'thought':2,'total':99}}\n\n";
    tw_template *template = learn(&deltas, learned);
    assert_renders(
        template, &second,
        "data: {'text':'\\'é\\n','ids':[60,-7],'u':{'done':11,'thought':3,'total':101}}\n\n");
    assert_renders(template, &silent,
                   "data: {'text':'','ids':[],'u':{'done':11,'thought':3,'total':101}}\n\n");
    assert_renders(template, &first, learned);
    tw_template_destroy(template);
}

TEST(a_cumulative_event_has_all_steps_until_it_is_rewound)
{
    tw_template *template = learn(&cumulative, "{'text':'\\u0001\\\\n','ids':[-4,5],'done':9}");
    assert_renders(template, &silent, "{'text':'\\u0001\\\\n','ids':[-4,5],'done':11}");
    assert_renders(template, &second,
                   "{'text':'\\u0001\\\\n\\'é\\n','ids':[-4,5,60,-7],'done':11}");
    assert_renders(template, &first,
                   "{'text':'\\u0001\\\\n\\'é\\nn','ids':[-4,5,60,-7,5],'done':9}");
    tw_template_rewind(template);
    assert_renders(template, &first, "{'text':'\\u0001\\\\nn','ids':[-4,5,5],'done':9}");
    tw_template_destroy(template);
}

TEST(the_first_token_of_a_cumulative_event_has_no_comma)
{
    const tw_step no_tokens = {.text = first.text};
    tw_template *template = tw_template_learn(&cumulative, chunk_of("{'text':'n','ids':[]}"),
                                              &no_tokens, &(tw_error){0});
    assert_renders(template, &first, "{'text':'nn','ids':[5]}");
    tw_template_destroy(template);
    assert_null(tw_template_learn(&cumulative, chunk_of("{'text':'n','ids':[ ]}"), &no_tokens,
                                  &(tw_error){0}));
}

TEST(nulls_other_keys_and_the_insides_of_strings_stay)
{
#define OTHERS                                                                                     \
    "{'ids':null,'done':null,'text':null,'texts':'n','kind':'text','in':['text','n'],"             \
    "'id':'\\'text\\':\\'n\\',\\'done\\':9,','path':'\\\\','next':{'text':"
    tw_template *template = learn(&deltas, OTHERS "'n'}}");
    assert_renders(template, &second, OTHERS "'\\'é\\n'}}");
    tw_template_destroy(template);
}

TEST(text_that_looks_like_keys_is_only_text)
{
    const tw_step step = {SPAN("\",\"done\":9,\"text\":\""), .counts = {9}};
    const char *event = "{'text':'\\',\\'done\\':9,\\'text\\':\\'','done':9}";
    tw_template *template = tw_template_learn(&deltas, chunk_of(event), &step, &(tw_error){0});
    assert_renders(template, &silent, "{'text':'','done':11}");
    assert_renders(template, &step, event);
    tw_template_destroy(template);
}

TEST(counts_and_totals_do_not_wrap)
{
    tw_template *template = learn(&deltas, "{'text':'n','done':9,'total':4294967295}");
    const tw_step last = {first.text, .counts = {UINT32_MAX}};
    assert_renders(template, &last, "{'text':'n','done':4294967295,'total':8589934581}");
    tw_template_destroy(template);
}

TEST(an_event_that_is_not_plainly_that_of_the_step_is_refused)
{
    static const char *const events[] = {
        "{'done':9}",
        "{'text':null}",
        "{'text':''}",
        "{'text':'m'}",
        "{'text':'nm'}",
        "{'text':'\\n'}",
        "{'text':'\\u006e'}",
        "{'text':['n']}",
        "{'text': 'n'}",
        "{'text':'n','a':{'text':'m'}}",
        "{'text':'n','ids':[]}",
        "{'text':'n','ids':[6]}",
        "{'text':'n','ids':[15]}",
        "{'text':'n','ids':[-5]}",
        "{'text':'n','ids':[[5]]}",
        "{'text':'n','ids':['a,5]']}",
        "{'text':'n','ids':[{'done':9},5]}",
        "{'text':'n','ids':5}",
        "{'text':'n','done':8}",
        "{'text':'n','thought':9}",
        "{'text':'n','done':'9'}",
        "{'text':'n','done':9.0}",
        "{'text':'n','done':09}",
        "{'text':'n','third':0}",
        "{'text':'n','total':-1}",
        "{'text':'n','total':8}",
        "{'text':'n','total':1e3}",
        "{'text':'n','total':99999999999999999999}",
        /* A key that went unseen would keep its old value in every event. */
        "{'text':'n','done' :9}",
        "{'text':'n','d\\u006fne':9}",
    };
    for (size_t i = 0; i < TW_COUNT(events); i++) {
        assert_refused(&deltas, events[i]);
        assert_refused(&cumulative, events[i]);
    }
    assert_refused(&deltas, "{'text':'an'}");
    assert_refused(&deltas, "{'text':'n','ids':[4,5]}");
}

TEST(a_value_that_is_cut_short_is_refused)
{
    static const char *const events[] = {
        "{'text':",
        "{'text':'",
        "{'text':'n",
        "{'text':'n\\",
        "{'text':'\\un'",
        "{'text':'n','ids':[5",
        "{'text':'n','done':9",
        "{'text':'n','do",
    };
    for (size_t i = 0; i < TW_COUNT(events); i++) {
        assert_refused(&deltas, events[i]);
        assert_refused(&cumulative, events[i]);
    }
}

TEST(nothing_is_learned_without_text_or_without_a_chunk)
{
    tw_error error = {0};
    assert_null(tw_template_learn(&deltas, chunk_of("{'text':''}"), &silent, &error));
    assert_null(tw_template_learn(&deltas, SPAN("{\"text\":\"n\"}"), &first, &error));
    assert_int_equal(error.status, TW_OK);
}

TEST(the_number_of_holes_is_limited)
{
#define SEVEN(count)                                                                               \
    "{'done':" count ",'done':" count ",'done':" count ",'done':" count ",'done':" count           \
    ",'done':" count ",'done':" count
    _Static_assert(TW_MAX_HOLES == 8, "seven counts and the text");
    tw_template *template = learn(&deltas, SEVEN("9") ",'text':'n'}");
    assert_renders(template, &silent, SEVEN("11") ",'text':''}");
    tw_template_destroy(template);
    assert_refused(&deltas, SEVEN("9") ",'text':'n','done':9}");
}

TEST(a_step_fits_while_the_same_counts_are_zero)
{
    const tw_step learned = {first.text, .counts = {1, 0}};
    tw_template *template =
        tw_template_learn(&deltas, chunk_of("{'text':'n'}"), &learned, &(tw_error){0});
    assert_true(tw_template_fits(template, &(tw_step){.counts = {700, 0}}));
    assert_false(tw_template_fits(template, &(tw_step){.counts = {700, 1}}));
    assert_false(tw_template_fits(template, &(tw_step){.counts = {0, 0}}));
    tw_template_destroy(template);
}

/* Learns a template, and renders a step for which every buffer must grow. */
static tw_status learn_and_render(const tw_event_style *style)
{
    static const uint8_t zeros[2000];
    static const int64_t tokens[2000];
    const tw_step large = {{zeros, sizeof zeros}, tokens, .token_count = TW_COUNT(tokens)};
    tw_error error = {0};
    tw_writer out = tw_writer_on_heap(PTRDIFF_MAX, &error);
    tw_template *template =
        tw_template_learn(style, chunk_of("{'text':'n','ids':[5]}"), &first, &error);
    assert_int_equal(!template, error.status != TW_OK);
    if (template) {
        const tw_span chunk = tw_template_render(template, &large, &out);
        assert_int_equal(chunk.size == 0, error.status != TW_OK);
    }
    tw_template_destroy(template);
    free(out.start);
    return error.status;
}

TEST(each_allocation_that_fails_is_reported_and_leaks_nothing)
{
    const tw_event_style *const styles[] = {&deltas, &cumulative};
    const size_t live = heap.live;
    for (size_t i = 0; i < TW_COUNT(styles); i++) {
        heap.calls = heap.failing_call = 0;
        assert_int_equal(learn_and_render(styles[i]), TW_OK);
        const size_t calls = heap.calls;
        assert_true(calls > 5);
        for (heap.failing_call = 1; heap.failing_call <= calls; heap.failing_call++) {
            heap.calls = 0;
            assert_int_equal(learn_and_render(styles[i]), TW_ERR_MEMORY);
            assert_int_equal(heap.live, live);
        }
    }
    heap.failing_call = 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_event_has_the_text_tokens_and_counts_of_its_step),
        cmocka_unit_test(a_cumulative_event_has_all_steps_until_it_is_rewound),
        cmocka_unit_test(the_first_token_of_a_cumulative_event_has_no_comma),
        cmocka_unit_test(nulls_other_keys_and_the_insides_of_strings_stay),
        cmocka_unit_test(text_that_looks_like_keys_is_only_text),
        cmocka_unit_test(counts_and_totals_do_not_wrap),
        cmocka_unit_test(an_event_that_is_not_plainly_that_of_the_step_is_refused),
        cmocka_unit_test(a_value_that_is_cut_short_is_refused),
        cmocka_unit_test(nothing_is_learned_without_text_or_without_a_chunk),
        cmocka_unit_test(the_number_of_holes_is_limited),
        cmocka_unit_test(a_step_fits_while_the_same_counts_are_zero),
        cmocka_unit_test(each_allocation_that_fails_is_reported_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
