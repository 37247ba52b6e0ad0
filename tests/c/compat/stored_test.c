/* The schema files and the native frames that earlier versions wrote. tests/compat/stored.py has
 * their values. */
#include <stdio.h>
#include <tokenwire/tokenwire.h>

#include "support.h"

#define FRAMES 22

static tw_schema *schema;
static uint8_t *frames[FRAMES];
static tw_message *messages[FRAMES];

static int open_all(const char *schema_path, const char *frames_path)
{
    tw_error error = {0};
    schema = tw_schema_load(schema_path, &error);
    FILE *file = fopen(frames_path, "rb");
    if (!file)
        abort();
    for (size_t i = 0; i < FRAMES; i++) {
        uint8_t frame[1024];
        uint32_t size;
        if (fread(&size, sizeof size, 1, file) != 1 || size > sizeof frame ||
            fread(frame, 1, size, file) != size)
            abort();
        frames[i] = exact_copy(frame, size);
        messages[i] = tw_decode(schema, frames[i], size, &error);
    }
    (void)fclose(file);
    assert_string_equal(error.message, "");
    return 0;
}

static int open_0_1(__attribute__((unused)) void **state)
{
    return open_all(FIXTURES "/0.1.0/schema.json", FIXTURES "/0.1.0/messages.frames");
}

static int open_0_2(__attribute__((unused)) void **state)
{
    return open_all(FIXTURES "/0.2.0/schema.json", FIXTURES "/0.2.0/messages.frames");
}

static int close_all(__attribute__((unused)) void **state)
{
    for (size_t i = 0; i < FRAMES; i++) {
        tw_message_free(messages[i]);
        free(frames[i]);
    }
    tw_schema_free(schema);
    return 0;
}

static bool text_is(tw_text text, const char *expected)
{
    return text.size == strlen(expected) && memcmp(text.data, expected, text.size) == 0;
}

/* The value of the Holder with this rid, which must be of this kind. */
static tw_value held(const char *rid, tw_value_kind kind)
{
    tw_value value = {0};
    for (size_t i = 0; i < FRAMES; i++) {
        tw_value root = tw_root(messages[i]);
        if (tw_message_is(messages[i], "Holder") && text_is(tw_as_str(tw_get(root, "rid")), rid))
            value = tw_get(root, "value");
    }
    assert_int_equal(tw_kind_of(value), kind);
    return value;
}

static void assert_buffer(tw_value value, const char *dtype, size_t ndim, tw_span data)
{
    tw_tensor buffer;
    assert_true(tw_as_tensor(value, &buffer));
    assert_true(text_is(buffer.dtype, dtype));
    assert_int_equal(buffer.ndim, ndim);
    assert_span_equal(buffer.data, data);
}

TEST(declared_fields_have_their_values)
{
    tw_value root = tw_root(messages[0]);
    assert_int_equal(tw_kind_of(tw_get(root, "nothing")), TW_VALUE_NONE);
    assert_true(tw_as_bool(tw_get(root, "flag")));
    assert_int_equal(tw_as_int(tw_get(root, "count")), -70000);
    assert_true(tw_as_float(tw_get(root, "ratio")) == 0.1);
    assert_true(text_is(tw_as_str(tw_get(root, "text")), "Žluťoučký"));
    assert_span_equal(tw_as_bytes(tw_get(root, "data")), SPAN("\1\2"));
    assert_true(tw_as_float(tw_at(tw_get(root, "floats"), 0)) == 0.5);
    assert_true(tw_as_float(tw_at(tw_get(root, "floats"), 1)) == 0.1);
    assert_int_equal(tw_kind_of(tw_get(root, "members")), TW_VALUE_SET);
    assert_true(text_is(tw_as_str(tw_at(tw_get(root, "frozen"), 0)), "f"));
    assert_int_equal(tw_length(tw_get(root, "many")), 3);
    assert_true(text_is(tw_as_str(tw_at(tw_get(root, "fixed"), 1)), "four"));
    assert_true(text_is(tw_as_str(tw_at(tw_get(root, "table"), 0)), "five"));
    assert_true(text_is(tw_as_str(tw_get(root, "either")), "text"));
    assert_true(text_is(tw_as_str(tw_get(root, "word")), "no"));
    assert_int_equal(tw_as_int(tw_get(root, "color")), 1);
    assert_int_equal(tw_as_int(tw_get(tw_get(root, "point"), "x")), 6);
    assert_true(text_is(tw_as_str(tw_get(tw_get(root, "pair"), "right")), "r"));
    assert_int_equal(tw_token_at(tw_as_tokens(tw_get(root, "ids")), 1), INT64_C(1) << 40);
    assert_buffer(tw_get(root, "tensor"), "float32", 1, SPAN("\0\0\xc0\x3f\0\0\0\xc0"));
    assert_buffer(tw_get(root, "ndarray"), "<i4", 2, SPAN("\1\0\0\0\2\0\0\0\3\0\0\0\4\0\0\0"));
    assert_int_equal(tw_as_int(tw_at(tw_get(tw_get(root, "wrapped"), "key"), 0)), 8);
    assert_true(text_is(tw_class_of(tw_get(root, "span")), "builtins.range"));
    assert_true(tw_message_check(messages[0], &(tw_error){0}));
}

TEST(a_list_in_a_field_declared_as_a_set_is_a_list)
{
    tw_value members = tw_get(tw_root(messages[1]), "members");
    assert_int_equal(tw_kind_of(members), TW_VALUE_LIST);
    assert_int_equal(tw_length(members), 2);
}

TEST(scalars_containers_and_buffers_have_their_values)
{
    assert_true(tw_as_uint(tw_at(held("scalars", TW_VALUE_LIST), 3)) == UINT64_MAX);
    assert_true(text_is(tw_as_str(tw_at(held("tuple", TW_VALUE_TUPLE), 1)), "a"));
    assert_int_equal(tw_as_int(tw_at(held("set", TW_VALUE_SET), 0)), 2);
    assert_int_equal(tw_as_int(tw_at(held("frozenset", TW_VALUE_SET), 0)), 3);
    assert_span_equal(tw_as_bytes(held("bigint", TW_VALUE_BIGINT)), SPAN("\0\0\0\0\0\0\0\0\xff"));
    assert_true(text_is(tw_as_str(held("text", TW_VALUE_STR)), "\xed\xa0\x80"));
    assert_span_equal(tw_as_bytes(held("bytearray", TW_VALUE_BYTES)), SPAN("ab"));
    assert_buffer(held("array", TW_VALUE_ARRAY), "h", 1, SPAN("\1\0\xfe\xff"));
    assert_buffer(held("tensor", TW_VALUE_TENSOR), "bfloat16", 2, SPAN("\x80\x3f\0\x40"));
    assert_buffer(held("ndarray", TW_VALUE_NDARRAY), ">u2", 1, SPAN("\0\1\0\2"));
    assert_true(text_is(tw_as_str(tw_at(held("keys", TW_VALUE_DICT), 1)), "b"));
}

TEST(objects_tables_shared_values_and_pickles_have_their_values)
{
    tw_value object = held("object", TW_VALUE_OBJECT), rows = held("table", TW_VALUE_LIST);
    assert_true(text_is(tw_class_of(object), "tests.compat.stored.Timing"));
    assert_true(tw_as_float(tw_get(object, "start")) == 1.5);
    assert_true(tw_as_float(tw_get(tw_at(rows, 0), "start")) == 2.5);
    assert_true(tw_as_float(tw_get(tw_at(rows, 1), "end")) == 3.0);
    assert_true(tw_as_float(tw_get(tw_at(rows, 3), "start")) == 3.5);
    assert_int_equal(tw_as_int(tw_at(tw_at(held("shared", TW_VALUE_LIST), 1), 1)), 2);
    assert_int_equal(tw_as_int(tw_at(held("pickle", TW_VALUE_LIST), 0)), 7);
    assert_int_equal(tw_as_int(tw_at(tw_get(held("message", TW_VALUE_STRUCT), "members"), 0)), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(declared_fields_have_their_values),
        cmocka_unit_test(a_list_in_a_field_declared_as_a_set_is_a_list),
        cmocka_unit_test(scalars_containers_and_buffers_have_their_values),
        cmocka_unit_test(objects_tables_shared_values_and_pickles_have_their_values),
    };
    return cmocka_run_group_tests_name("0.1.0", tests, open_0_1, close_all) +
           cmocka_run_group_tests_name("0.2.0", tests, open_0_2, close_all);
}
