/* What a builder copies as it is must be what the converter would have made of it. */
#include "batches.h"
#include "message/builder.h"

enum {
    MOST = 20, /* items, which is more than the shortest head can count */
};

typedef struct times {
    tw_opt_float wait, end;
    tw_opt_int only_in_another_release;
} times;

typedef struct row {
    tw_opt_str note;
    tw_opt_int count;
    const times *times;
    tw_opt_bool done;
} row;

static const tw_layout *times_layout(void)
{
    static const tw_slot slots[] = {
        {"wait", TW_SLOT_FLOAT, offsetof(times, wait), NULL},
        {"end", TW_SLOT_FLOAT, offsetof(times, end), NULL},
        {"later", TW_SLOT_INT, offsetof(times, only_in_another_release), NULL},
    };
    static const tw_layout layout = {"Times", sizeof(times), slots, TW_COUNT(slots)};
    return &layout;
}

static const tw_slot row_slots[] = {
    {"note", TW_SLOT_STR, offsetof(row, note), NULL},
    {"count", TW_SLOT_INT, offsetof(row, count), NULL},
    {"times", TW_SLOT_STRUCT, offsetof(row, times), times_layout},
    {"done", TW_SLOT_BOOL, offsetof(row, done), NULL},
};
static const tw_layout row_layout = {"Row", sizeof(row), row_slots, TW_COUNT(row_slots)};

/* Random values. A letter stands for a kind, and those after it for the kinds within. */

static size_t below(uint64_t *seed, size_t bound)
{
    return next_random(seed) % bound;
}

static bool rarely(uint64_t *seed)
{
    return below(seed, 80) == 0;
}

static int64_t any_int(uint64_t *seed)
{
    int64_t bits = (int64_t)next_random(seed);
    return bits >> below(seed, 64);
}

static tw_text any_text(uint64_t *seed)
{
    static const char *const texts[] = {"", "a", "na\xc3\xafve",
                                        "0123456789abcdef0123456789abcdef"};
    const char *text = rarely(seed) ? "\xff" : texts[below(seed, TW_COUNT(texts))];
    return rarely(seed) ? (tw_text){0} : (tw_text){text, strlen(text)};
}

static tw_presence any_presence(uint64_t *seed, tw_presence usual)
{
    return rarely(seed) ? (tw_presence)below(seed, 3) : usual;
}

static void put_rows(tw_builder *b, const char *name, size_t count, uint64_t *seed)
{
    row rows[MOST];
    times all_times[MOST];
    for (size_t i = 0; i < count; i++) {
        all_times[i].wait = (tw_opt_float){any_presence(seed, i % 2 ? TW_SET : TW_UNSET), 2};
        all_times[i].end = (tw_opt_float){(tw_presence)below(seed, 3), 3};
        all_times[i].only_in_another_release.presence = any_presence(seed, TW_UNSET);
        all_times[i].only_in_another_release.value = 1;
        rows[i].note = (tw_opt_str){any_presence(seed, TW_NONE), {"x", 1}};
        rows[i].count.presence = any_presence(seed, TW_SET);
        rows[i].count.value = any_int(seed);
        rows[i].times = i % 3 ? &all_times[i] : NULL;
        rows[i].done = (tw_opt_bool){(tw_presence)below(seed, 3), i % 2};
    }
    tw_put_structs(b, name, &row_layout, rows, count);
}

static void put_array(tw_builder *b, const char *name, char kind, size_t count, uint64_t *seed)
{
    int64_t ints[MOST];
    double floats[MOST];
    bool bools[MOST];
    tw_text texts[MOST];
    tw_tokens tokens[MOST];
    for (size_t i = 0; i < count; i++) {
        ints[i] = any_int(seed);
        floats[i] = (double)ints[i] / 2;
        bools[i] = ints[i] < 0;
        texts[i] = any_text(seed);
        tokens[i] = (tw_tokens){ints, i};
    }
    /* clang-format off */
    switch (kind) {
    case 'N': tw_put_nones(b, name, count); break;
    case 'B': tw_put_bools(b, name, bools, count); break;
    case 'I': tw_put_ints(b, name, ints, count); break;
    case 'F': tw_put_floats(b, name, floats, count); break;
    case 'S': tw_put_texts(b, name, texts, count); break;
    case 'Q': tw_put_token_lists(b, name, tokens, count); break;
    case 'q': tw_put_tokens(b, name, (tw_tokens){ints, count}); break;
    default:  put_rows(b, name, count, seed);
    }
    /* clang-format on */
}

static void put_random(tw_builder *b, const char *name, const char *kinds, uint64_t *seed)
{
    static const char *const strays[] = {"n", "b", "i", "f", "s",  "y",  "q",  "N",  "B", "I",
                                         "F", "S", "Q", "R", "[i", "(i", "{i", "<i", ">i"};
    if (rarely(seed))
        kinds = strays[below(seed, TW_COUNT(strays))];
    size_t count = below(seed, 4) ? below(seed, 4) : below(seed, MOST);
    /* clang-format off */
    switch (*kinds) {
    case 'n': tw_put_none(b, name); return;
    case 'b': tw_put_bool(b, name, count % 2); return;
    case 'i': tw_put_int(b, name, any_int(seed)); return;
    case 'm': tw_put_uint(b, name, rarely(seed) ? 3 : 1); return;
    case 'f': tw_put_float(b, name, (double)count / 2); return;
    case 's': tw_put_text(b, name, any_text(seed)); return;
    case 'y': tw_put_bytes(b, name, "ab", 2); return;
    case '[': tw_begin_list(b, name); break;
    case '(': tw_begin_tuple(b, name); break;
    case '{': tw_begin_dict(b, name); break;
    case '<': tw_begin_object(b, name, "m.Stats"); break;
    case '>': tw_begin_object(b, name, "t.Times"); break;
    default:  put_array(b, name, *kinds, count, seed); return;
    }
    /* clang-format on */
    for (size_t i = 0; i < count; i++)
        put_random(b, *kinds == '[' || *kinds == '(' ? NULL : "wait", kinds + 1, seed);
    tw_end(b);
}

static void put_fields(tw_builder *b, uint64_t seed)
{
    static const char *const fields[][2] = {
        {"ids", "S"},      {"ids", "[s"},      {"rows", "R"},    {"rows", "N"},    {"scores", "[F"},
        {"scores", "[[f"}, {"scores", "[I"},   {"stats", "[<f"}, {"stats", "[>f"}, {"counts", "I"},
        {"counts", "[i"},  {"moods", "[m"},    {"tokens", "Q"},  {"tokens", "[q"}, {"flat", "q"},
        {"flags", "B"},    {"reasons", "[{i"}, {"extra", "{[y"}, {"extra", "[(i"}, {"extra", "R"},
    };
    /* Each field once, since a value that is replaced is never converted. */
    const char *last = "";
    for (size_t i = 0; i < TW_COUNT(fields); i++) {
        if (below(&seed, 6) == 0 && strcmp(last, fields[i][0]) != 0)
            put_random(b, last = fields[i][0], fields[i][1], &seed);
    }
}

/* With no type, a builder copies nothing as it is. */
static tw_message *by_converter(uint64_t seed, tw_error *error)
{
    tw_builder *b = tw_builder_new(schema, NULL);
    tw_begin_dict(b, NULL);
    put_fields(b, seed);
    tw_end(b);
    tw_message *message = tw_finish_draft(schema, tw_schema_find(schema, "Batch"), &b->draft);
    *error = b->error;
    tw_builder_free(b);
    return message;
}

static void assert_same_reads(tw_message *ours, tw_message *expected)
{
    assert_span_equal(tw_message_frame(ours), tw_message_frame(expected));
    assert_int_equal(ours->indexed, expected->indexed);
    for (size_t i = 0; i < ours->indexed; i++)
        assert_int_equal(ours->fields[i] - ours->body.data,
                         expected->fields[i] - expected->body.data);
    char *json = tw_to_json(tw_root(ours), 0, &(tw_error){0});
    char *expected_json = tw_to_json(tw_root(expected), 0, &(tw_error){0});
    assert_string_equal(json, expected_json);
    tw_free(json);
    tw_free(expected_json);
}

TEST(random_fields_give_the_converters_frame_or_its_error)
{
    size_t copied = 0, converted = 0, refused = 0;
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        unsigned depth = round % 8 ? 256 : 1 + (unsigned)below(&seed, 14);
        tw_schema_set_limits(schema, (tw_limits){TW_DEFAULT_LIMITS.max_frame, depth});
        uint64_t values = next_random(&seed) * 31 | 1;
        tw_error error = {0}, expected_error = {0};
        tw_message *expected = by_converter(values, &expected_error);
        tw_builder *b = tw_builder_new(schema, "Batch");
        put_fields(b, values);
        bool fits = b->all_fit && b->fits;
        tw_message *ours = tw_builder_finish(b, &error);

        assert_string_equal(error.message, expected_error.message);
        if (ours)
            assert_same_reads(ours, expected);
        ++*(!ours ? &refused : fits ? &copied : &converted);
        tw_message_free(ours);
        tw_message_free(expected);
    }
    assert_true(copied > 200 && converted > 200 && refused > 200);
    tw_schema_set_limits(schema, TW_DEFAULT_LIMITS);
}

TEST(an_array_is_the_list_of_its_values)
{
    const row rows[] = {{.count = tw_int(7), .times = &(const times){.end = tw_float(2)}}};
    tw_builder *b = tw_builder_new(schema, "Batch");
    tw_put_texts(b, "ids", (const tw_text[]){{"a", 1}, {"", 0}}, 2);
    tw_put_structs(b, "rows", &row_layout, rows, 1);
    tw_put_ints(b, "counts", (const int64_t[]){-1, 70000}, 2);
    tw_put_token_lists(b, "tokens", &(tw_tokens){(const int64_t[]){4, 5}, 2}, 1);
    tw_put_nones(b, "reasons", 2);
    tw_put_bools(b, "stats", (const bool[]){true, false}, 2);
    tw_put_floats(b, "extra", (const double[]){0.5}, 1);
    tw_message *message = tw_builder_finish(b, &(tw_error){0});
    assert_json(tw_root(message),
                "{'ids':['a',''],'rows':[{'count':7,'times':{'wait':0.5,'end':2.0},'done':null,"
                "'note':null}],'scores':null,'stats':[true,false],'counts':[-1,70000],'moods':null,"
                "'tokens':[[4,5]],'flat':null,'reasons':[null,null],'details':null,"
                "'flags':null,'extra':[0.5]}");
    tw_message_free(message);
}

TEST(a_list_past_the_frame_limit_is_refused)
{
    tw_schema_set_limits(schema, (tw_limits){100, 256});
    for (size_t count = 50; count <= 100; count += 50) {
        tw_error error = {0};
        tw_builder *b = tw_builder_new(schema, "Batch");
        tw_put_ints(b, "counts", (const int64_t[100]){0}, count);
        tw_message_free(tw_builder_finish(b, &error));
        assert_int_equal(error.status, count == 50 ? TW_OK : TW_ERR_LIMIT);
    }
    tw_schema_set_limits(schema, TW_DEFAULT_LIMITS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_fields_give_the_converters_frame_or_its_error),
        cmocka_unit_test(an_array_is_the_list_of_its_values),
        cmocka_unit_test(a_list_past_the_frame_limit_is_refused),
    };
    return cmocka_run_group_tests(tests, make_batch_schema, free_schema);
}
