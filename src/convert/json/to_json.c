/* Here a NULL result is an error. jansson's functions that take a reference also take NULL, and
 * fail, so one check at the end of each container is enough. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/stack.h"
#include "convert/json/base64.h"
#include "convert/json/json.h"
#include "convert/json/textual.h"
#include "message/view.h"

typedef struct printer {
    const tw_type *any;
    tw_error *error;
    tw_path path;
    size_t values, most_values;
} printer;

static json_t *print_value(printer *p, const tw_type *type, tw_value value);

static json_t *tagged(tw_form form, json_t *content)
{
    return json_pack("{so}", tw_json_tags[form], content);
}

/* Scalars */

/* In hexadecimal, which takes linear time at any size. `bytes` are two's complement. */
static json_t *big_integer(tw_span bytes)
{
    static const char digits[] = "0123456789abcdef";
    size_t size = 2 * bytes.size + 1;
    char *text = malloc(size);
    if (!text)
        return NULL;
    bool negative = bytes.size > 0 && bytes.data[bytes.size - 1] & 0x80;
    char *end = text + size, *start = end;
    unsigned carry = negative;
    for (size_t i = 0; i < bytes.size; i++) {
        unsigned byte = (negative ? bytes.data[i] ^ 0xffU : bytes.data[i]) + carry;
        carry = byte >> 8;
        *--start = digits[byte & 15];
        *--start = digits[byte >> 4 & 15];
    }
    *--start = '0';
    while (start + 1 < end && *start == '0')
        start++;
    json_t *json = json_pack("s+%", negative ? "-0x" : "0x", start, (size_t)(end - start));
    free(text);
    return tagged(TW_FORM_BIGINT, json);
}

static json_t *print_scalar(const tw_type *type, const tw_view *view)
{
    const tw_token *token = &view->token;
    if (view->kind == TW_VALUE_BIGINT)
        return big_integer(token->bytes);
    if (view->kind == TW_VALUE_INT && !token->negative && token->u > INT64_MAX)
        return tagged(TW_FORM_BIGINT, json_sprintf("0x%" PRIx64, token->u));
    if (view->kind == TW_VALUE_FLOAT && !isfinite(token->real))
        return json_pack("{ss}", "$float",
                         isnan(token->real) ? "nan"
                         : token->real > 0  ? "inf"
                                            : "-inf");
    if (view->kind != TW_VALUE_BYTES && !view->form)
        return tw_json_of_token(token);
    json_t *text = tw_base64_encode(token->bytes);
    return view->kind == TW_VALUE_BYTES && tw_json_has_bytes(type) ? text
                                                                   : tagged(view->form, text);
}

/* Containers */

static bool takes_plain_array(const tw_type *type)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    return owner && (owner->kind <= TW_KIND_FIXED_TUPLE || owner->kind == TW_KIND_ARRAY);
}

static json_t *print_sequence(printer *p, const tw_type *type, const tw_view *view)
{
    json_t *json = json_array();
    for (tw_cursor c = tw_view_items(view); json && tw_next(&c);) {
        json = tw_json_add(json, print_value(p, tw_json_item_type(type, c.index, p->any), c.value));
        if (!json)
            tw_path_cursor(&p->path, &c);
    }
    if (view->kind == TW_VALUE_LIST || takes_plain_array(type))
        return json;
    return tagged(view->kind == TW_VALUE_TUPLE ? TW_FORM_TUPLE : view->form, json);
}

static bool is_plain_key(tw_value key, bool int_keys)
{
    tw_view view = int_keys ? tw_look_through(key) : tw_look(key);
    if (int_keys)
        return view.kind == TW_VALUE_INT && (view.token.negative || view.token.u <= INT64_MAX);
    tw_span text = view.token.bytes;
    return view.kind == TW_VALUE_STR && !view.form &&
           (text.size == 0 || (text.data[0] != '$' && !memchr(text.data, '\0', text.size)));
}

static json_t *print_dict(printer *p, const tw_type *type, const tw_view *view)
{
    const tw_type *keys = tw_json_dict_type(type, 0, p->any),
                  *values = tw_json_dict_type(type, 1, p->any);
    bool int_keys = tw_json_has_int_keys(keys), plain = true;
    for (tw_cursor c = tw_view_items(view); plain && tw_next(&c);)
        plain = is_plain_key(c.key, int_keys);

    json_t *json = plain ? json_object() : json_array();
    for (tw_cursor c = tw_view_items(view); json && tw_next(&c);) {
        json_t *item = print_value(p, values, c.value);
        tw_token key = tw_look_through(c.key).token;
        char number[24];
        if (plain && int_keys)
            (void)snprintf(number, sizeof number, "%" PRId64, key.i);
        json = plain ? tw_json_set(json, int_keys ? tw_span_of(number) : key.bytes, item)
                     : tw_json_add(json, json_pack("[oo]", print_value(p, keys, c.key), item));
        if (!json)
            tw_path_cursor(&p->path, &c);
    }
    return plain ? json : json_pack("{so}", "$dict", json);
}

static json_t *print_struct(printer *p, const tw_view *view, bool with_type)
{
    const tw_type *record = view->type;
    const tw_schema *schema = view->inner.message->schema;
    json_t *json = json_object();
    if (with_type) {
        bool is_unique = tw_schema_record(schema, record->name) == record;
        json =
            tw_json_set(json, tw_span_of("$type"),
                        tw_json_string(is_unique ? record->name : tw_detail_of(record)->qualified));
    }
    for (tw_cursor c = tw_view_items(view); json && tw_next(&c);) {
        const tw_member *field = &record->members[c.index];
        json = tw_json_set(json, field->name, print_value(p, field->type, c.value));
        if (!json)
            tw_path_cursor(&p->path, &c);
    }
    return json;
}

static json_t *print_object(printer *p, const tw_type *type, const tw_view *view)
{
    json_t *json = tw_json_of_textual(type, view);
    return json ? json
                : json_pack("{soso}", "$class", tw_json_string(view->name), "$state",
                            print_value(p, p->any, view->inner));
}

static TW_NOINLINE json_t *print_buffer(const tw_type *type, const tw_view *view)
{
    tw_buffer buffer;
    if (!tw_view_buffer(view, &buffer))
        return NULL;
    if (buffer.kind == TW_BUFFER_ARRAY && tw_span_is(buffer.dtype, "q") &&
        takes_plain_array(type)) {
        const tw_tokens tokens = {buffer.data.data, buffer.shape[0]};
        json_t *ids = json_array();
        for (size_t i = 0; ids && i < tokens.count; i++)
            ids = tw_json_add(ids, json_integer(tw_token_at(tokens, i)));
        return ids;
    }
    json_t *json = tagged((tw_form)(TW_FORM_ARRAY + (buffer.kind - TW_BUFFER_ARRAY)),
                          tw_json_string(buffer.dtype));
    if (buffer.kind != TW_BUFFER_ARRAY) {
        json_t *shape = json_array();
        for (size_t i = 0; i < buffer.ndim; i++)
            shape = tw_json_add(shape, json_integer((json_int_t)buffer.shape[i]));
        json = tw_json_set(json, tw_span_of("shape"), shape);
    }
    if (buffer.device.size > 0)
        json = tw_json_set(json, tw_span_of("device"), tw_json_string(buffer.device));
    return tw_json_set(json, tw_span_of("data"), tw_base64_encode(buffer.data));
}

static json_t *print_value(printer *p, const tw_type *type, tw_value value)
{
    if (++p->values > p->most_values) {
        tw_error_set(p->error, TW_ERR_LIMIT, 0, "as JSON it expands past the limit of %zu values",
                     p->most_values);
        return NULL;
    }
    /* Where a number is declared, an enum member or a numpy scalar is that number. */
    bool takes_objects = type->open || tw_has_option(type, TW_KIND_CLASS);
    tw_view view = takes_objects ? tw_look(value) : tw_look_through(value);
    if (tw_is_scalar(view.kind))
        return print_scalar(type, &view);
    if (!tw_check_stack(p->error))
        return NULL;
    if (tw_is_sequence(view.kind))
        return print_sequence(p, type, &view);
    if (tw_is_buffer(view.kind))
        return print_buffer(type, &view);
    if (view.kind == TW_VALUE_DICT)
        return print_dict(p, type, &view);
    if (view.kind == TW_VALUE_STRUCT) {
        const tw_type *declared = tw_json_record(type);
        return print_struct(p, &view, !declared || view.type != declared);
    }
    if (view.kind == TW_VALUE_OBJECT)
        return print_object(p, type, &view);
    tw_fail_absent(value, p->error);
    return NULL;
}

json_t *tw_json_of(tw_value value, unsigned flags, tw_error *error)
{
    tw_view view = tw_look(value);
    if (view.kind == TW_VALUE_ABSENT) {
        tw_fail_absent(value, error);
        return NULL;
    }
    printer p = {.any = value.message->schema->any, .error = error};
    /* Tighter than tw_expansion_limit, since jansson takes up to 300 bytes for a value. */
    p.most_values = ((size_t)1 << 20) + 16 * value.message->frame.size;
    json_t *json = view.kind == TW_VALUE_STRUCT ? print_struct(&p, &view, flags & TW_JSON_TYPE)
                                                : print_value(&p, value.type, value);
    if (!json && error->status == TW_OK) {
        tw_error_set(error, TW_ERR_MEMORY, 0, "out of memory, or a name that is not UTF-8");
        tw_path_blame(&p.path, tw_view_title(&view), false, error);
    }
    return json;
}

char *tw_to_json(tw_value value, unsigned flags, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    return tw_json_print(tw_json_of(value, flags, error), flags, error);
}
