/* Says which of N encoders gets each image, video and audio input of a /generate request.
 *
 *   encoders 1.0.1 2 '{"image_data": ["a.png", "b.png", "c.png"], "audio_data": "d.wav"}' */
#include <stdio.h>
#include <stdlib.h>
#include <tokenwire/tokenwire.h>

enum {
    MAX_ENCODERS = 64,
};

static void print_shares(tw_value items, const size_t *shares, size_t encoders, tw_error *error)
{
    static const char *const modalities[] = {"image", "video", "audio"};
    size_t next = 0;
    for (size_t i = 0; i < TW_MODALITIES * encoders; i++) {
        for (size_t n = 0; n < shares[i]; n++) {
            char *url = tw_to_json(tw_at(tw_at(items, next++), 0), 0, error);
            if (url)
                printf("encoder %zu: %s %s\n", i % encoders, modalities[i / encoders], url);
            tw_free(url);
        }
    }
}

int main(int argc, char **argv)
{
    const size_t encoders = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (encoders == 0 || encoders > MAX_ENCODERS) {
        (void)fprintf(stderr, "usage: encoders SCHEMA COUNT REQUEST, with a count of 1 to %d\n",
                      MAX_ENCODERS);
        return EXIT_FAILURE;
    }
    tw_error error = {0};
    size_t counts[TW_MODALITIES], order[MAX_ENCODERS], shares[TW_MODALITIES * MAX_ENCODERS];
    tw_schema *schema = tw_schema_load(argv[1], &error);
    tw_message *request = tw_from_json(schema, NULL, argv[3], strlen(argv[3]), &error);
    tw_message *items = tw_mooncake_items(request, counts, &error);
    if (items) {
        for (size_t i = 0; i < encoders; i++)
            order[i] = i; /* a server shuffles this for each request */
        tw_mooncake_assign(counts, order, encoders, shares);
        print_shares(tw_root(items), shares, encoders, &error);
    }
    if (error.status != TW_OK)
        (void)fprintf(stderr, "%s\n", error.message);
    tw_message_free(items);
    tw_message_free(request);
    tw_schema_free(schema);
    return error.status == TW_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
