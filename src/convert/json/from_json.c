#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/stack.h"
#include "convert/json/base64.h"
#include "convert/json/json.h"
#include "convert/json/textual.h"
#include "message/builder.h"

#define BAD(p, ...) TW_FAIL((p)->out->error, TW_ERR_MALFORMED, 0, __VA_ARGS__)

typedef struct parser {
    const tw_schema *schema;
    tw_writer *out;
    tw_path *path;
} parser;

static bool draft_value(const parser *p, const tw_type *type, json_t *json);

/* A key that nothing reads would be lost. */
static bool stands_alone(const parser *p, const json_t *object, size_t keys)
{
    return json_object_size(object) <= keys ||
           BAD(p, "a \"$\" key has a key beside it that does not belong");
}

/* Bytes */

static bool draft_bytes(const parser *p, tw_form form, json_t *json)
{
    tw_span bytes = tw_base64_decode(json, p->out->error);
    if (!bytes.data)
        return false;
    if (form != TW_FORM_NONE)
        tw_write_form(p->out, form, 1);
    tw_write_bin(p->out, bytes);
    free((void *)bytes.data);
    return true;
}

static TW_NOINLINE bool draft_buffer(const parser *p, tw_form form, json_t *dtype, json_t *json)
{
    tw_buffer buffer = {.kind = tw_buffer_of_form(form), .dtype = tw_json_text(dtype)};
    json_t *shape = json_object_get(json, "shape");
    buffer.ndim = json_array_size(shape);
    if (form == TW_FORM_TENSOR)
        buffer.device = tw_json_text(json_object_get(json, "device"));
    if (form != TW_FORM_ARRAY && (!json_is_array(shape) || buffer.ndim > TW_MAX_DIMS))
        return BAD(p, "\"shape\" must be an array of at most %d lengths", TW_MAX_DIMS);
    for (size_t i = 0; form != TW_FORM_ARRAY && i < buffer.ndim; i++) {
        json_t *length = json_array_get(shape, i);
        if (!json_is_integer(length))
            return BAD(p, "a length in \"shape\" must be an integer");
        buffer.shape[i] = (uint64_t)json_integer_value(length);
    }
    if (!stands_alone(p, json, 2U + (form != TW_FORM_ARRAY) + !!buffer.device.data))
        return false;
    buffer.data = tw_base64_decode(json_object_get(json, "data"), p->out->error);
    bool ok = buffer.data.data != NULL;
    tw_write_buffer(p->out, TW_DIALECT_FORM, &buffer);
    free((void *)buffer.data.data);
    return ok;
}

/* Numbers */

static bool draft_float(const parser *p, tw_span text)
{
    bool is_nan = tw_span_is(text, "nan"), is_low = tw_span_is(text, "-inf");
    if (!is_nan && !is_low && !tw_span_is(text, "inf"))
        return BAD(p, "\"$float\" must be \"nan\", \"inf\" or \"-inf\"");
    tw_write_float(p->out, is_nan ? NAN : is_low ? -INFINITY : INFINITY);
    return true;
}

static bool draft_integer(const parser *p, const char *text)
{
    static const char digits[] = "0123456789abcdef";
    bool negative = text && *text == '-';
    const char *number = text && strncmp(text + negative, "0x", 2) == 0 ? text + negative + 2 : "";
    size_t count = strlen(number), size = count / 2 + sizeof(uint64_t) + 1;
    if (count == 0 || strspn(number, digits) != count)
        return BAD(p, "\"$int\" must be a string such as \"-0x1f\"");
    uint8_t *bytes = calloc(size, 1);
    if (!bytes)
        return TW_NO_MEMORY(p->out->error);

    for (size_t i = 0; i < count; i++)
        bytes[i / 2] |= (uint8_t)((strchr(digits, number[count - 1 - i]) - digits) << 4 * (i % 2));
    unsigned carry = 1;
    for (size_t i = 0; negative && i < size; i++) {
        carry += bytes[i] ^ 0xffU;
        bytes[i] = (uint8_t)carry;
        carry >>= 8;
    }
    tw_write_bigint(p->out, (tw_span){bytes, size});
    free(bytes);
    return true;
}

/* Containers */

static bool draft_array(const parser *p, const tw_type *type, tw_form form, json_t *array)
{
    if (!json_is_array(array))
        return BAD(p, "expected an array");
    if (form == TW_FORM_NONE)
        tw_write_length(p->out, TW_ARRAY, json_array_size(array));
    else
        tw_write_form(p->out, form, json_array_size(array));
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (!draft_value(p, tw_json_item_type(type, i, p->schema->any), json_array_get(array, i)))
            return tw_path_index(p->path, i);
    }
    return true;
}

static bool draft_pairs(const parser *p, const tw_type *type, json_t *pairs)
{
    if (!json_is_array(pairs))
        return BAD(p, "\"$dict\" must be an array");
    tw_write_length(p->out, TW_MAP, json_array_size(pairs));
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        json_t *pair = json_array_get(pairs, i);
        if (!(json_array_size(pair) == 2 || BAD(p, "expected a key and a value")) ||
            !draft_value(p, tw_json_dict_type(type, 0, p->schema->any), json_array_get(pair, 0)) ||
            !draft_value(p, tw_json_dict_type(type, 1, p->schema->any), json_array_get(pair, 1)))
            return tw_path_index(p->path, i);
    }
    return true;
}

static bool draft_key(const parser *p, const tw_type *keys, const char *key)
{
    if (!tw_json_has_int_keys(keys)) {
        tw_write_str(p->out, tw_span_of(key));
        return true;
    }
    char *end;
    errno = 0;
    tw_write_int(p->out, strtoll(key, &end, 10));
    return (errno == 0 && end != key && *end == '\0') || BAD(p, "this key must be an integer");
}

static bool draft_dict(const parser *p, const tw_type *type, json_t *object)
{
    const char *key;
    json_t *item;
    tw_write_length(p->out, TW_MAP, json_object_size(object));
    json_object_foreach (object, key, item) {
        if (!draft_key(p, tw_json_dict_type(type, 0, p->schema->any), key) ||
            !draft_value(p, tw_json_dict_type(type, 1, p->schema->any), item))
            return tw_path_name(p->path, tw_span_of(key));
    }
    return true;
}

/* A field that the record lacks is the converter's to refuse. */
static bool draft_record(const parser *p, const tw_type *record, json_t *object)
{
    const char *key;
    json_t *item;
    tw_write_object(p->out, tw_detail_of(record)->qualified);
    tw_write_length(p->out, TW_MAP, json_object_size(object) - !!json_object_get(object, "$type"));
    json_object_foreach (object, key, item) {
        if (strcmp(key, "$type") == 0)
            continue;
        size_t i = tw_field_index(record, tw_span_of(key), 0);
        tw_write_str(p->out, tw_span_of(key));
        if (!draft_value(p, i < record->count ? record->members[i].type : p->schema->any, item))
            return tw_path_name(p->path, tw_span_of(key));
    }
    return true;
}

static bool draft_instance(const parser *p, json_t *name, json_t *object)
{
    json_t *state = json_object_get(object, "$state");
    if (!json_is_string(name) || !state)
        return BAD(p, "\"$class\" must be a string, with a \"$state\" beside it");
    tw_write_object(p->out, tw_json_text(name));
    return stands_alone(p, object, 2) && draft_value(p, p->schema->any, state);
}

/* The record that an object's "$type" names, or NULL with an error. */
static const tw_type *named_record(const tw_schema *schema, json_t *name, tw_error *error)
{
    return tw_schema_require(schema, json_is_string(name) ? tw_json_text(name) : tw_span_of(""),
                             error);
}

/* `content` is what the key of this form has. */
static bool draft_form(const parser *p, const tw_type *type, tw_form form, json_t *content,
                       json_t *object)
{
    if (form == TW_FORM_OBJECT)
        return draft_instance(p, content, object);
    if (form >= TW_FORM_ARRAY)
        return draft_buffer(p, form, content, object);
    if (!stands_alone(p, object, 1))
        return false;
    if (form == TW_FORM_BIGINT)
        return draft_integer(p, json_string_value(content));
    return form >= TW_FORM_TUPLE && form <= TW_FORM_FROZENSET ? draft_array(p, type, form, content)
                                                              : draft_bytes(p, form, content);
}

static bool draft_object(const parser *p, const tw_type *type, json_t *object)
{
    json_t *name = json_object_get(object, "$type");
    const tw_type *record =
        name ? named_record(p->schema, name, p->out->error) : tw_json_record(type);
    if (name)
        return record && draft_record(p, record, object);
    for (tw_form form = TW_FORM_NONE; form <= TW_FORM_OBJECT; form++) {
        json_t *content = tw_json_tags[form] ? json_object_get(object, tw_json_tags[form]) : NULL;
        if (content)
            return draft_form(p, type, form, content, object);
    }
    json_t *pairs = json_object_get(object, "$dict"), *real = json_object_get(object, "$float");
    if (pairs || real)
        return stands_alone(p, object, 1) &&
               (pairs ? draft_pairs(p, type, pairs) : draft_float(p, tw_json_text(real)));
    return record ? draft_record(p, record, object) : draft_dict(p, type, object);
}

/* jansson bounds the depth. */
static bool draft_value(const parser *p, const tw_type *type, json_t *json)
{
    if (tw_draft_textual(type, json, p->out))
        return p->out->error->status == TW_OK;
    if (json_is_object(json))
        return tw_check_stack(p->out->error) && draft_object(p, type, json);
    if (json_is_array(json))
        return tw_check_stack(p->out->error) && draft_array(p, type, TW_FORM_NONE, json);
    if (json_is_string(json) && tw_json_has_bytes(type))
        return draft_bytes(p, TW_FORM_NONE, json);
    const tw_token token = tw_token_of_json(json);
    tw_write_token(p->out, &token);
    return true;
}

bool tw_json_to_draft(const tw_schema *schema, const tw_type *type, json_t *json, tw_writer *w,
                      tw_path *path)
{
    tw_write_header(w, 0, 1);
    return draft_value(&(parser){schema, w, path}, type, json);
}

tw_message *tw_message_of_json(const tw_schema *schema, const char *type, json_t *json,
                               tw_error *error)
{
    json_t *name = json_object_get(json, "$type");
    const tw_type *record = type   ? tw_schema_require(schema, tw_span_of(type), error)
                            : name ? named_record(schema, name, error)
                                   : NULL;
    if (error->status != TW_OK)
        return NULL;
    tw_writer draft = tw_writer_on_heap(schema->limits.max_frame, error);
    tw_path path = {0};
    tw_message *message = NULL;
    if (tw_json_to_draft(schema, record ? record : schema->any, json, &draft, &path))
        message = tw_finish_draft(schema, record, &draft);
    else
        tw_path_blame(&path, record ? record->name : tw_span_of("value"), false, error);
    free(draft.start);
    return message;
}

tw_message *tw_from_json(const tw_schema *schema, const char *type, const char *json, size_t size,
                         tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    json_t *root = tw_json_parse((tw_span){(const uint8_t *)json, size}, error);
    tw_message *message = tw_message_of_json(schema, type, root, error);
    json_decref(root);
    return message;
}
