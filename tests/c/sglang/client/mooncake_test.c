#include <stdio.h>
#include <tokenwire/tokenwire.h>

#include "sglang/frames.h"

/* `expected` is the items, or if it does not start with a list, part of the error. */
static void assert_items(const char *release, const char *media, const char *expected)
{
    tw_arena arena = {0};
    tw_error error = {0};
    size_t counts[TW_MODALITIES], size;
    tw_schema *schema = tw_schema_load(release, &error);
    const tw_span frame = frame_of(&arena, NULL, media);
    tw_message *request = tw_decode(schema, frame.data, frame.size, &error);
    tw_message *items = tw_mooncake_items(request, counts, &error);
    uint8_t *encoded = tw_encode(items, TW_FORMAT_NATIVE, &size, &error);
    assert_int_equal(encoded != NULL, *expected == '[');
    if (encoded)
        assert_span_equal(((tw_span){encoded, size}), frame_of(&arena, NULL, expected));
    else
        assert_says(error.message, expected);
    tw_free(encoded);
    tw_message_free(items);
    tw_message_free(request);
    tw_schema_free(schema);
    tw_arena_reset(&arena);
}

TEST(items_come_by_modality_with_their_options)
{
    assert_items("1.0.1",
                 "{4 'audio_data 'a  'image_data [2 nil [1 {3 'url 'i 'detail 'auto 'fps 2  "
                 "'video_data '  'mm_content_hashes [1 'hash",
                 "[2  [3 'i 1 {2 'fps 2 'content_hash 'hash  [3 'a 3 {0");
    assert_items("1.0.1", "[1 'i", "must be a dict");
}

TEST(only_the_newer_rules_take_the_url_of_a_video)
{
    const char *media = "{1 'video_data object:2 'm.VideoData {1 'url 'v";
    assert_items("1.0.1", media, "[1 [3 'v 2 {0");
    assert_items("0.5.18", media, "[1 [3 object:2 'm.VideoData {1 'url 'v 2 {0");
}

TEST(media_that_repeat_themselves_without_bound_are_refused)
{
    char media[2000] = "{1 'image_data [41 shared:2 0 [0";
    for (int id = 1; id <= 40; id++) {
        size_t used = strlen(media);
        (void)snprintf(media + used, sizeof media - used, " shared:2 %d [2 ref:1 %d ref:1 %d", id,
                       id - 1, id - 1);
    }
    assert_items("1.0.1", media, "past the limit");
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
