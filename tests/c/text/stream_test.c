#include <stdio.h>

#include "support.h"

#include "base/utf8.h"
#include "text/stream.h"

#define BAD TW_REPLACEMENT
#define IDS(...) (const int64_t[]){__VA_ARGS__}, sizeof (int64_t[]){__VA_ARGS__} / sizeof(int64_t)

#define assert_text(actual, expected)                                                              \
    assert_span_equal(tw_span_of_text(actual), tw_span_of(expected))

/* The ids below 256 are bytes. */
enum {
    RED = 256,
    MARK,
    DOT,
    END,
    HOLE,
    LONG,
    TOKEN_COUNT,
};

static tw_error error;

static tw_vocabulary *vocabulary_of(tw_decoding decoding)
{
    static const char *const words[] = {"▁red", "▁", ".", "</s>", NULL, "▁a▁token▁that▁is▁long"};
    char bytes[256][8];
    tw_vocabulary_entry entries[TOKEN_COUNT] = {0};
    for (size_t id = 0; id < RED; id++) {
        (void)snprintf(bytes[id], sizeof bytes[id], "<0x%02zX>", id);
        entries[id].token = tw_span_of(bytes[id]);
        if (decoding.spelling == TW_SPELLING_BYTES) {
            bytes[id][0] = (char)id;
            entries[id].token.size = 1;
        }
    }
    for (size_t id = RED; id < TOKEN_COUNT; id++) {
        if (words[id - RED])
            entries[id] = (tw_vocabulary_entry){tw_span_of(words[id - RED]), id == END};
    }
    tw_error_clear(&error);
    return tw_vocabulary_create(decoding, entries, TOKEN_COUNT, &error);
}

static const tw_decoding llama = {TW_SPELLING_BYTE_FALLBACK, TW_OPENING_LOSES_SPACE, false};

TEST(an_answer_streams_in_whole_characters)
{
    tw_vocabulary *vocabulary = vocabulary_of(llama);
    tw_text_stream *s = tw_text_stream_create(vocabulary, IDS(END), true, &error);

    assert_text(tw_text_stream_step(s, IDS(RED), &error), "red");
    assert_text(tw_text_stream_step(s, IDS(RED, MARK, 0xc3), &error), " red ");
    assert_text(tw_text_stream_step(s, IDS(END, HOLE, -1, TOKEN_COUNT), &error), "");
    assert_text(tw_text_stream_step(s, IDS(0xa9), &error), "é");
    assert_text(tw_text_stream_step(s, IDS(LONG), &error), " a token that is long");
    assert_text(tw_text_stream_finish(s, IDS(0xe5, 0xb1), (tw_stop){0}, &error), BAD BAD);
    assert_int_equal(error.status, TW_OK);
    tw_text_stream_free(s);
    tw_vocabulary_free(vocabulary);
}

TEST(a_stop_ends_the_text_and_takes_back_none)
{
    static const struct {
        const char *stop, *text;
        bool is_kept;
    } cases[] = {{".", " red", false},
                 {".", " red.", true},
                 {"d r", "", false},
                 {"d r", " r", true},
                 {"absent", " red. red", false}};
    tw_vocabulary *vocabulary = vocabulary_of(llama);
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_text_stream *s = tw_text_stream_create(vocabulary, NULL, 0, true, &error);
        const tw_stop stop = {tw_text_of(tw_span_of(cases[i].stop)), cases[i].is_kept};
        assert_text(tw_text_stream_step(s, IDS(RED), &error), "red");
        assert_text(tw_text_stream_finish(s, IDS(RED, DOT, RED), stop, &error), cases[i].text);
        tw_text_stream_free(s);
    }
    tw_vocabulary_free(vocabulary);
}

TEST(the_byte_level_alphabet_is_read_back)
{
    const tw_vocabulary_entry entries[] = {{SPAN("ĀĠ!~ġ"), false},
                                           {SPAN("ÂŃÂłÂ¡"), false},
                                           {SPAN("Ġ ń"), false},
                                           {SPAN("Ġ山"), false}};
    tw_error_clear(&error);
    tw_vocabulary *vocabulary = tw_vocabulary_create(
        (tw_decoding){.spelling = TW_SPELLING_BYTE_LEVEL}, entries, TW_COUNT(entries), &error);
    tw_text_stream *s = tw_text_stream_create(vocabulary, NULL, 0, true, &error);

    assert_span_equal(tw_span_of_text(tw_text_stream_step(s, IDS(0, 1), &error)),
                      SPAN("\0 !~\x7f\xc2\xad\xc2\xa0¡"));
    assert_text(tw_text_stream_step(s, IDS(2, 3), &error), "Ġ ńĠ山"); /* added tokens */
    tw_text_stream_free(s);
    tw_vocabulary_free(vocabulary);
}

TEST(a_token_that_is_not_text_is_refused_and_the_error_sticks)
{
    const tw_vocabulary_entry entries[] = {{SPAN("a"), false}, {SPAN("\xc4"), false}};
    tw_error_clear(&error);

    tw_vocabulary *vocabulary = tw_vocabulary_create(llama, entries, TW_COUNT(entries), &error);
    tw_text_stream *s = tw_text_stream_create(vocabulary, IDS(0), true, &error);

    assert_null(s);
    assert_text(tw_text_stream_step(s, IDS(0), &error), "");
    assert_text(tw_text_stream_finish(s, IDS(0), (tw_stop){0}, &error), "");
    assert_error(error, TW_ERR_ARGUMENT, "token 1 is not UTF-8");
}

static int64_t random_token(uint64_t *seed)
{
    static const int64_t bytes[] = {' ', 'a', 0x80, 0xa9, 0xb1, 0xbd, 0xbf, 0xc3, 0xe5, 0xef, 0xf0};
    const uint64_t number = next_random(seed) >> 8;
    return number % 3 ? bytes[number / 3 % TW_COUNT(bytes)]
                      : RED + (int64_t)(number / 3 % (TOKEN_COUNT - RED));
}

TEST(the_fast_path_gives_what_the_plain_path_gives)
{
    uint64_t seed = 1;
    size_t fast_steps = 0;
    for (size_t round = 0; round < 400; round++) {
        const tw_decoding decoding = round % 2 ? llama : (tw_decoding){0};
        tw_vocabulary *vocabulary = vocabulary_of(decoding);
        tw_text_stream *fast = tw_text_stream_create(vocabulary, NULL, 0, round % 3, &error);
        tw_text_stream *plain = tw_text_stream_create(vocabulary, NULL, 0, round % 3, &error);
        for (size_t step = 0; step < 200; step++) {
            const int64_t ids[] = {random_token(&seed), random_token(&seed), random_token(&seed)};
            const size_t count = step % 4 ? 1 : step / 4 % 4;
            fast_steps += fast->is_clear && count > 0 && vocabulary->short_pieces[*ids].size > 0;
            plain->is_clear = false;
            const tw_span text = tw_span_of_text(tw_text_stream_step(fast, ids, count, &error));
            assert_span_equal(text,
                              tw_span_of_text(tw_text_stream_step(plain, ids, count, &error)));
            assert_true(tw_is_utf8(text));
        }
        tw_text_stream_free(fast);
        tw_text_stream_free(plain);
        tw_vocabulary_free(vocabulary);
    }
    assert_true(fast_steps > 5000);
}

/* A step reads only its tokens and what is pending, so its work cannot grow if that does not. */
TEST(what_is_pending_stays_small_however_long_the_answer)
{
    static const struct {
        int64_t ids[3];
        size_t count;
    } steps[] = {
        {{0x80}, 1}, {{0xef, 0xbf, 0xbd}, 3}, {{END}, 1}, {{MARK}, 1}, {{0xb1, 0xb1, 0xe5}, 3},
    };
    for (size_t i = 0; i < 4 * TW_COUNT(steps); i++) {
        const tw_spelling spelling = i % 2 ? TW_SPELLING_BYTE_FALLBACK : TW_SPELLING_BYTES;
        tw_vocabulary *vocabulary = vocabulary_of((tw_decoding){spelling, 0, i % 4 >= 2});
        tw_text_stream *s = tw_text_stream_create(vocabulary, IDS(0xe5), true, &error);
        size_t most = 0, total = 0;
        for (size_t step = 0; step < 100000; step++) {
            total += tw_text_stream_step(s, steps[i / 4].ids, steps[i / 4].count, &error).size;
            const size_t pending = tw_writer_size(&s->pending.bytes);
            most = pending > most ? pending : most;
        }
        assert_in_range(most, 0, 3 * TW_REPLACEMENT_SIZE * (TW_MAX_WAIT + 1));
        assert_true(steps[i / 4].ids[0] == END ? total == 0 : total > 99000);
        tw_text_stream_free(s);
        tw_vocabulary_free(vocabulary);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_streams_in_whole_characters),
        cmocka_unit_test(a_stop_ends_the_text_and_takes_back_none),
        cmocka_unit_test(the_byte_level_alphabet_is_read_back),
        cmocka_unit_test(a_token_that_is_not_text_is_refused_and_the_error_sticks),
        cmocka_unit_test(the_fast_path_gives_what_the_plain_path_gives),
        cmocka_unit_test(what_is_pending_stays_small_however_long_the_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
