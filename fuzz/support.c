#include "support.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "message/message.h"

void report_finding(const char *property, const char *detail)
{
    (void)fprintf(stderr, "does not hold: %s\n%s\n", property, detail);
    abort();
}

const tw_schema *schema_numbered(size_t number)
{
    static tw_schema *schemas[SCHEMA_COUNT];
    number %= SCHEMA_COUNT;
    if (!schemas[number]) {
        const char *names[SCHEMA_COUNT] = {getenv("FUZZ_SCHEMA"), "0.5.18", "1.0.1"};
        REQUIRE(names[number], "FUZZ_SCHEMA must name the schema of messages.py");
        tw_error error = {0};
        schemas[number] = tw_schema_load(names[number], &error);
        REQUIRE(schemas[number], error.message);
        tw_schema_set_limits(schemas[number], (tw_limits){MAX_FRAME, TW_DEFAULT_LIMITS.max_depth});
    }
    return schemas[number];
}

/* Has the sanitizer check that both its ends can be read. */
static void touch(const void *data, size_t size)
{
    const volatile uint8_t *bytes = data;
    if (size > 0)
        (void)(bytes[0] + bytes[size - 1]);
}

static void read_value(tw_value value)
{
    tw_tensor tensor;
    size_t count = 0;
    switch (tw_kind_of(value)) {
    case TW_VALUE_STR:
        touch(tw_as_str(value).data, tw_as_str(value).size);
        break;
    case TW_VALUE_BIGINT:
    case TW_VALUE_BYTES:
        touch(tw_as_bytes(value).data, tw_as_bytes(value).size);
        break;
    case TW_VALUE_OBJECT:
        touch(tw_class_of(value).data, tw_class_of(value).size);
        (void)tw_find(value, "x");
        read_value(tw_state_of(value));
        break;
    case TW_VALUE_ARRAY:
    case TW_VALUE_TENSOR:
    case TW_VALUE_NDARRAY:
        REQUIRE(tw_as_tensor(value, &tensor), value.message->error.message);
        touch(tensor.data.data, tensor.data.size);
        break;
    case TW_VALUE_LIST:
    case TW_VALUE_TUPLE:
    case TW_VALUE_SET:
    case TW_VALUE_DICT:
    case TW_VALUE_STRUCT:
        for (tw_cursor c = tw_items(value); tw_next(&c); count++) {
            read_value(c.key);
            read_value(c.value);
        }
        REQUIRE(count == tw_length(value), "a cursor meets every item");
        break;
    default:
        break;
    }
}

static void read_message(tw_message *message)
{
    tw_value root = tw_root(message);
    read_value(root);
    if (tw_message_type(message)) {
        for (tw_cursor c = tw_items(root); tw_next(&c);) {
            tw_value field = tw_get(root, c.field->name);
            REQUIRE(field.at == c.value.at, c.field->name);
            tw_tokens tokens = tw_as_tokens(field);
            touch(tokens.data, tokens.count * sizeof(int64_t));
        }
    }
    (void)tw_message_check(message, &(tw_error){0});
}

/* What the library writes it also reads. A native frame comes out the same a second time. */
static void rewrite(tw_message *message, tw_format format)
{
    tw_error error = {0};
    size_t size, second_size;
    uint8_t *frame = tw_encode(message, format, &size, &error);
    if (!frame)
        return;
    tw_message *copy = tw_decode(message->schema, frame, size, &error);
    if (format == TW_FORMAT_NATIVE) {
        uint8_t *second = tw_encode(copy, format, &second_size, &error);
        REQUIRE(second || error.status == TW_ERR_LIMIT, error.message);
        REQUIRE(!second || tw_span_equal((tw_span){frame, size}, (tw_span){second, second_size}),
                "a native frame is written in one way");
        tw_free(second);
    }
    tw_message_free(copy);
    tw_free(frame);
}

void exercise(tw_message *message)
{
    if (!message)
        return;
    read_message(message);
    char *json = tw_to_json(tw_root(message), TW_JSON_TYPE, &(tw_error){0});
    REQUIRE(!json || tw_is_utf8(tw_span_of(json)), json);
    tw_free(json);
    for (tw_format format = TW_FORMAT_PICKLE; format <= TW_FORMAT_NATIVE; format++)
        rewrite(message, format);
    if (tw_kind_of(tw_find(tw_root(message), "sampling_params")) != TW_VALUE_ABSENT)
        tw_message_free(tw_normalize_sampling(message, 1000, NULL, NULL, &(tw_error){0}));
}

void exercise_frame(const tw_schema *schema, tw_span frame)
{
    tw_error error = {0};
    tw_message *message = tw_decode(schema, frame.data, frame.size, &error);
    REQUIRE(!message == (error.status != TW_OK), error.message);
    REQUIRE(message || (*error.message && error.status != TW_ERR_MEMORY), error.message);
    exercise(message);
    tw_message_free(message);
}
