/* A byte of options; a line for each token that follows the 256 bytes in the vocabulary; an empty
 * line; and then two bytes for each token of an answer, with a flag for the last of a step. */
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "support.h"
#include "text/stream.h"

enum {
    BYTES = 256,
    MAX_TOKENS = 2 * BYTES,
    MAX_IDS = 2048,
    ENDS_STEP = 2,
};

/* Takes the lines off the input. */
static tw_vocabulary *read_vocabulary(tw_decoding decoding, tw_span *input)
{
    static char bytes[BYTES][8];
    static tw_vocabulary_entry entries[MAX_TOKENS];
    size_t count = 0;
    for (; count < BYTES; count++) {
        const bool is_named = decoding.spelling != TW_SPELLING_BYTES;
        const int size = is_named ? snprintf(bytes[count], sizeof *bytes, "<0x%02zX>", count)
                                  : snprintf(bytes[count], sizeof *bytes, "%c", (int)count);
        entries[count] = (tw_vocabulary_entry){{(uint8_t *)bytes[count], (size_t)size}, false};
    }
    while (count < MAX_TOKENS) {
        const uint8_t *end = memchr(input->data, '\n', input->size);
        if (!end)
            break;
        const tw_span line = {input->data, (size_t)(end - input->data)};
        *input = (tw_span){end + 1, input->size - line.size - 1};
        if (line.size == 0)
            break;
        entries[count++] = (tw_vocabulary_entry){line, *line.data == '<'};
    }
    return tw_vocabulary_create(decoding, entries, count, &(tw_error){0});
}

static void add_chunk(tw_writer *joined, tw_text chunk)
{
    REQUIRE(tw_is_utf8(tw_span_of_text(chunk)), "each chunk is whole characters");
    tw_write_raw(joined, tw_span_of_text(chunk));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return NOT_FOR_CORPUS;
    const tw_decoding decoding = {data[0] & 3, (data[0] >> 2 & 3) % 3, data[0] & 16};
    const bool skips_special = data[0] & 32;
    tw_span input = {data + 1, size - 1};
    tw_vocabulary *vocabulary = read_vocabulary(decoding, &input);
    if (!vocabulary)
        return 0;

    static int64_t ids[MAX_IDS];
    const size_t count = input.size / 2 < MAX_IDS ? input.size / 2 : MAX_IDS;
    for (size_t i = 0; i < count; i++)
        ids[i] = (input.data[2 * i] & 1) << 8 | input.data[2 * i + 1];
    const size_t context = (size_t)(data[0] >> 6) < count ? data[0] >> 6 : count;

    tw_error error = {0};
    tw_writer joined = tw_writer_on_heap(SIZE_MAX / 2, &error);
    tw_text_stream *parts = tw_text_stream_create(vocabulary, ids, context, skips_special, &error);
    tw_text_stream *whole = tw_text_stream_create(vocabulary, ids, context, skips_special, &error);
    size_t taken = context;
    for (size_t i = context; i < count; i++) {
        if (input.data[2 * i] & ENDS_STEP) {
            add_chunk(&joined, tw_text_stream_step(parts, ids + taken, i + 1 - taken, &error));
            taken = i + 1;
        }
    }
    const tw_stop none = {0};
    add_chunk(&joined, tw_text_stream_finish(parts, ids + taken, count - taken, none, &error));
    const tw_span text =
        tw_span_of_text(tw_text_stream_finish(whole, ids + context, count - context, none, &error));
    REQUIRE(error.status == TW_OK, error.message);

    /* With byte fallback, a bad byte spoils characters that a stream has given out already. */
    const bool may_differ = decoding.spelling == TW_SPELLING_BYTE_FALLBACK &&
                            memmem(text.data, text.size, TW_REPLACEMENT, TW_REPLACEMENT_SIZE);
    REQUIRE(may_differ || tw_span_equal(tw_written(&joined), text), "the chunks join to the text");
    free(joined.start);
    tw_text_stream_free(parts);
    tw_text_stream_free(whole);
    tw_vocabulary_free(vocabulary);
    return 0;
}
