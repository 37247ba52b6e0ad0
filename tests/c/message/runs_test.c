#include "message/runs.h"

#include "batches.h"
#include "message/validate.h"
#include "wire/copy.h"

enum {
    ROWS = 18, /* enough for a pattern */
    TAIL = 70, /* bytes after the last run, so that all of it is within a pattern's reach */
};

static tw_verdict verdict_on(tw_span frame, tw_pace pace)
{
    tw_message message = {.schema = schema, .frame = frame, .body = frame};
    tw_verdict verdict = tw_validate(&message, pace, &(tw_error){0});
    tw_message_reset(&message);
    return verdict;
}

/* A Batch with one field, which is `head` and then ROWS times `row`. */
static tw_span batch_with(bool native, const char *field, tw_span head, tw_span row)
{
    const tw_type *batch = tw_schema_find(schema, "Batch");
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &error);
    if (native)
        tw_write_header(&w, batch->fingerprint, 1 + batch->count);
    else
        tw_write_length(&w, TW_ARRAY, 1 + batch->count);
    tw_write_str(&w, batch->tag);
    for (size_t i = 0; i + 1 < batch->count; i++) {
        bool is_it = tw_span_is(batch->members[i].name, field);
        tw_write_raw(&w, is_it ? head : SPAN("\xc0"));
        for (size_t n = 0; is_it && n < ROWS; n++)
            tw_write_raw(&w, row);
    }
    tw_write_bin(&w, (tw_span){(const uint8_t[TAIL]){0}, TAIL});
    tw_span frame = {exact_copy(w.start, tw_writer_size(&w)), tw_writer_size(&w)};
    free(w.start);
    return frame;
}

#define LIST_HEAD SPAN("\xdc\x00\x12")
#define TABLE_HEAD                                                                                 \
    SPAN("\xdc\x00\x15\xd4T\x0c\xa3m.S\x92\xa1"                                                    \
         "a\xa1"                                                                                   \
         "b")
#define HALF_32 "\xca\x3f\x00\x00\x00"
#define HALF_64 "\xcb\x3f\xe0\x00\x00\x00\x00\x00\x00"

typedef struct sample {
    const char *field;
    tw_span row;
} sample;

/* In the first row, those that a pattern is cast from and tested on, and the last. */
static void assert_paces_agree(bool native, const char *field, tw_span head, tw_span row)
{
    const tw_span frame = batch_with(native, field, head, row);
    assert_int_equal(verdict_on(frame, TW_VALIDATE_QUICKLY), TW_VALID);
    uint8_t *rows = (uint8_t *)memmem(frame.data, frame.size, head.data, head.size) + head.size;
    for (size_t at = 0; at < ROWS * row.size; at++) {
        bool is_tried = at < 4 * row.size || at >= (ROWS - 1) * row.size;
        for (int byte = 0; is_tried && byte <= UINT8_MAX; byte++) {
            rows[at]++;
            assert_int_equal(verdict_on(frame, TW_VALIDATE_QUICKLY),
                             verdict_on(frame, TW_VALIDATE_PLAINLY));
        }
    }
    free((void *)frame.data);
}

TEST(both_paces_agree_on_each_change_to_rows_of_one_shape)
{
    const sample samples[] = {
        {"ids", SPAN("\xa2id")},
        {"ids", SPAN("\xd9\x09identical")},
        {"ids", SPAN("\xa4n\xc3\xa9\x65")},
        {"rows", SPAN("\x94\xcd\x01\x00\x92" HALF_64 "\xc0\xc3\xa1x")},
        {"rows", SPAN("\x94\x05\x92" HALF_32 "\xc0\xc0\xc0")},
        {"rows", SPAN("\x94\xff\xc0\xc0\xc0")},
        {"scores", SPAN("\x93" HALF_32 "\xc0" HALF_64)},
        {"details", SPAN("\x91\x82\xa1x\x01\xa1y\xcd\x01\x00")},
        {"details", SPAN("\xc0")},
        {"counts", SPAN("\xd1\x80\x00")},
        {"moods", SPAN("\x01")},
        {"tokens", SPAN("\x92\xa1q\xc4\x08_token__")},
    };
    for (size_t i = 0; i < 2 * TW_COUNT(samples); i++)
        assert_paces_agree(i % 2, samples[i / 2].field, LIST_HEAD, samples[i / 2].row);
    assert_paces_agree(true, "stats", TABLE_HEAD, SPAN("\x92\xc3" HALF_32));
}

static void assert_passed_whole(const char *field, tw_span row, const char *json)
{
    const tw_span frame = batch_with(true, field, LIST_HEAD, row);
    tw_message *message = decode(frame);
    tw_value list = tw_get(tw_root(message), field);
    assert_json(tw_at(list, ROWS - 1), json);
    const uint8_t *pos = list.at + LIST_HEAD.size;
    const tw_type *item = list.type->owner[TW_ARRAY]->members[0].type;
    assert_int_equal(tw_pass_run(&pos, list.end, item, ROWS), ROWS);
    tw_message_free(message);
    free((void *)frame.data);
}

TEST(narrow_floats_are_on_the_fast_path)
{
    assert_passed_whole("scores", SPAN("\x91" HALF_32), "[0.5]");
    assert_passed_whole("rows", SPAN("\x94\x05\x92" HALF_32 "\xc0\xc0\xc0"),
                        "{'count':5,'times':{'wait':0.5,'end':null},'done':null,'note':null}");
}

TEST(only_a_stock_frame_may_leave_out_defaults)
{
    for (int native = 0; native < 2; native++) {
        const tw_span frame = batch_with(native, "rows", LIST_HEAD, SPAN("\x94\x05\x90\xc0\xc0"));
        tw_error error = {0};
        tw_message_free(tw_decode(schema, frame.data, frame.size, &error));
        if (native)
            assert_error(error, TW_ERR_SCHEMA,
                         "rows[0].times: the layouts differ: the sender's Times has 0 fields");
        else
            assert_string_equal(error.message, "");
        free((void *)frame.data);
    }
}

static char *json_of(tw_span frame)
{
    tw_error error = {0};
    tw_message *message = tw_decode(schema, frame.data, frame.size, &error);
    char *json = tw_to_json(tw_root(message), 0, &error);
    tw_message_free(message);
    return json;
}

TEST(a_table_that_stays_in_place_reads_as_it_would_spelled_out)
{
    const tw_span rows[] = {SPAN("\x92\xc3\x91\x01"), SPAN("\x92\xd4T\x01\x07"),
                            SPAN("\x92\x01\x92\xd4T\x0f\xc4\x04\x80\x04N.")};
    uint64_t seed = 1;
    for (size_t round = 0; round < 600; round++) {
        const tw_span frame = batch_with(true, "stats", TABLE_HEAD, rows[round % 3]);
        uint8_t *table = memmem(frame.data, frame.size, TABLE_HEAD.data, TABLE_HEAD.size);
        if (round >= 3)
            table[next_random(&seed) % 40] = (uint8_t)next_random(&seed);
        else
            assert_int_equal(verdict_on(frame, TW_VALIDATE_QUICKLY),
                             round == 2 ? TW_NOT_FLAT : TW_VALID);

        tw_error error = {0};
        tw_writer flat = tw_writer_on_heap(SIZE_MAX / 2, &error);
        tw_expand_frame(frame, schema->limits, &flat);
        char *expected = error.status == TW_OK ? json_of(written(&flat)) : NULL;
        char *got = json_of(frame);
        /* Rows that are any forms use no keys, so spelling them out would hide a bad one. */
        if (got || round % 3 != 1)
            assert_string_equal(got ? got : "refused", expected ? expected : "refused");
        tw_free(got);
        tw_free(expected);
        free(flat.start);
        free((void *)frame.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_paces_agree_on_each_change_to_rows_of_one_shape),
        cmocka_unit_test(narrow_floats_are_on_the_fast_path),
        cmocka_unit_test(only_a_stock_frame_may_leave_out_defaults),
        cmocka_unit_test(a_table_that_stays_in_place_reads_as_it_would_spelled_out),
    };
    return cmocka_run_group_tests(tests, make_batch_schema, free_schema);
}
