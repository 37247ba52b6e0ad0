/* Here a NULL result is an error. jansson's functions that take a reference also take NULL, and
 * fail, so one check at the end of each container is enough. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/base64.h"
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

static json_t *tagged(const char *tag, json_t *content)
{
    return json_pack("{so}", tag, content);
}

static json_t *string_of(tw_span text)
{
    return json_stringn(text.size ? (const char *)text.data : "", text.size);
}

/* Each takes `item` in any case, and gives `container`, or drops that too and gives NULL. */

static json_t *append(json_t *container, json_t *item)
{
    if (json_array_append_new(container, item) == 0)
        return container;
    json_decref(container);
    return NULL;
}

static json_t *assign(json_t *container, tw_span key, json_t *item)
{
    if (json_object_setn_new(container, (const char *)key.data, key.size, item) == 0)
        return container;
    json_decref(container);
    return NULL;
}

/* Scalars */

static json_t *base64_of(tw_span bytes)
{
    size_t size = tw_base64_size(bytes.size);
    char *text = malloc(size + 1);
    if (text)
        tw_base64_encode(bytes, text);
    json_t *json = text ? json_stringn_nocheck(text, size) : NULL;
    free(text);
    return json;
}

/* In hexadecimal, which takes linear time at any size. `bytes` are two's complement. */
static json_t *big_integer(tw_span bytes)
{
    static const char digits[] = "0123456789abcdef";
    size_t size = 2 * bytes.size + sizeof "-0x0";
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
    return tagged("$int", json);
}

static json_t *print_scalar(const tw_type *type, const tw_view *view)
{
    const tw_token *token = &view->token;
    switch (view->kind) {
    case TW_VALUE_BOOL:
        return json_boolean(token->boolean);
    case TW_VALUE_INT:
        if (token->negative || token->u <= INT64_MAX)
            return json_integer(token->i);
        uint8_t with_sign[sizeof token->u + 1] = {0};
        memcpy(with_sign, &token->u, sizeof token->u);
        return big_integer((tw_span){with_sign, sizeof with_sign});
    case TW_VALUE_BIGINT:
        return big_integer(token->bytes);
    case TW_VALUE_FLOAT:
        if (isfinite(token->real))
            return json_real(token->real);
        return json_pack("{ss}", "$float",
                         isnan(token->real) ? "nan"
                         : token->real > 0  ? "inf"
                                            : "-inf");
    case TW_VALUE_STR:
        return view->form ? tagged("$text", base64_of(token->bytes)) : string_of(token->bytes);
    case TW_VALUE_BYTES:
        if (tw_json_has_bytes(type))
            return base64_of(token->bytes);
        return tagged(view->form ? "$bytearray" : "$bytes", base64_of(token->bytes));
    default:
        return json_null();
    }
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
        json = append(json, print_value(p, tw_json_item_type(type, c.index, p->any), c.value));
        if (!json)
            tw_path_cursor(&p->path, &c);
    }
    if (view->kind == TW_VALUE_LIST || takes_plain_array(type))
        return json;
    bool is_frozen = view->form == TW_FORM_FROZENSET;
    return tagged(view->kind == TW_VALUE_TUPLE ? "$tuple"
                  : is_frozen                  ? "$frozenset"
                                               : "$set",
                  json);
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
    const tw_type *owner = type->owner[TW_MAP];
    bool declared = owner && owner->kind == TW_KIND_DICT;
    const tw_type *keys = declared ? owner->members[0].type : p->any;
    const tw_type *values = declared ? owner->members[1].type : p->any;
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
        json = plain ? assign(json, int_keys ? tw_span_of(number) : key.bytes, item)
                     : append(json, json_pack("[oo]", print_value(p, keys, c.key), item));
        if (!json)
            tw_path_cursor(&p->path, &c);
    }
    return plain ? json : tagged("$dict", json);
}

static json_t *print_struct(printer *p, const tw_view *view, bool with_type)
{
    const tw_type *record = view->type;
    const tw_schema *schema = view->inner.message->schema;
    json_t *json = json_object();
    if (with_type) {
        bool is_unique = tw_schema_record(schema, record->name) == record;
        json = assign(json, tw_span_of("$type"),
                      string_of(is_unique ? record->name : tw_detail_of(record)->qualified));
    }
    for (tw_cursor c = tw_view_items(view); json && tw_next(&c);) {
        const tw_member *field = &record->members[c.index];
        json = assign(json, field->name, print_value(p, field->type, c.value));
        if (!json)
            tw_path_cursor(&p->path, &c);
    }
    return json;
}

static json_t *print_object(printer *p, const tw_type *type, const tw_view *view)
{
    json_t *json = tw_json_of_textual(type, view);
    return json ? json
                : json_pack("{soso}", "$class", string_of(view->name), "$state",
                            print_value(p, p->any, view->inner));
}

static TW_NOINLINE json_t *print_buffer(const tw_type *type, const tw_view *view)
{
    tw_buffer buffer;
    tw_view_buffer(view, &buffer);
    if (buffer.kind == TW_BUFFER_ARRAY && tw_span_is(buffer.dtype, "q") &&
        takes_plain_array(type)) {
        const tw_tokens tokens = {buffer.data.data, buffer.shape[0]};
        json_t *ids = json_array();
        for (size_t i = 0; ids && i < tokens.count; i++)
            ids = append(ids, json_integer(tw_token_at(tokens, i)));
        return ids;
    }
    const char *tag = buffer.kind == TW_BUFFER_ARRAY    ? "$array"
                      : buffer.kind == TW_BUFFER_TENSOR ? "$tensor"
                                                        : "$ndarray";
    json_t *json = tagged(tag, string_of(buffer.dtype));
    if (buffer.kind != TW_BUFFER_ARRAY) {
        json_t *shape = json_array();
        for (size_t i = 0; i < buffer.ndim; i++)
            shape = append(shape, json_integer((json_int_t)buffer.shape[i]));
        json = assign(json, tw_span_of("shape"), shape);
    }
    if (buffer.device.size > 0)
        json = assign(json, tw_span_of("device"), string_of(buffer.device));
    return assign(json, tw_span_of("data"), base64_of(buffer.data));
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
