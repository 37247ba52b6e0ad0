#include "sglang/mooncake.h"

#include <stdio.h>

#include "sglang/frames.h"

/* `expected` is the items, or if it does not start with a list, part of the error. */
static void assert_items(tw_release release, const char *media, const char *expected)
{
    tw_arena arena = {0};
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    size_t counts[TW_MODALITIES];
    bool ok =
        tw_mooncake_items(frame_of(&arena, NULL, media), release, TW_DEFAULT_LIMITS, &w, counts);
    assert_int_equal(ok, *expected == '[');
    if (ok)
        assert_span_equal(written(&w), frame_of(&arena, NULL, expected));
    else
        assert_says(error.message, expected);
    free(w.start);
    tw_arena_reset(&arena);
}

TEST(items_come_by_modality_with_their_options)
{
    assert_items(TW_RELEASE_1_0, "[4  [2 nil [1 {3 'url 'i 'detail 'auto 'fps 2  ' 'a  [1 'hash",
                 "[2  [3 'i 1 {2 'fps 2 'content_hash 'hash  [3 'a 3 {0");
}

TEST(only_the_newer_rules_take_the_url_of_a_video)
{
    const char *media = "[4 nil object:2 'm.VideoData {1 'url 'v nil nil";
    assert_items(TW_RELEASE_1_0, media, "[1 [3 'v 2 {0");
    assert_items(TW_RELEASE_0_5, media, "[1 [3 object:2 'm.VideoData {1 'url 'v 2 {0");
}

TEST(media_that_repeat_themselves_without_bound_are_refused)
{
    char media[2000] = "[4 [41 shared:2 0 [0";
    for (int id = 1; id <= 40; id++) {
        size_t used = strlen(media);
        (void)snprintf(media + used, sizeof media - used, " shared:2 %d [2 ref:1 %d ref:1 %d%s", id,
                       id - 1, id - 1, id == 40 ? " nil nil nil" : "");
    }
    assert_items(TW_RELEASE_1_0, media, "repeat themselves too often");
}

TEST(items_left_over_go_to_the_encoders_in_turn)
{
    size_t shares[TW_MODALITIES * 3];
    tw_mooncake_assign((size_t[]){4, 0, 1}, (size_t[]){2, 0, 1}, 3, shares);
    assert_memory_equal(shares, ((size_t[]){1, 1, 2, 0, 0, 0, 1, 0, 0}), sizeof shares);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_come_by_modality_with_their_options),
        cmocka_unit_test(only_the_newer_rules_take_the_url_of_a_video),
        cmocka_unit_test(media_that_repeat_themselves_without_bound_are_refused),
        cmocka_unit_test(items_left_over_go_to_the_encoders_in_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
