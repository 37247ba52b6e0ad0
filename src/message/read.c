/* The public reads of <tokenwire/message.h>. */
#include <inttypes.h>

#include "message/view.h"

static bool wrong_kind(tw_value value, const tw_view *view, const char *wanted)
{
    const char *missing = tw_missing_name(value);
    if (missing && value.message)
        return tw_value_fail(value, TW_ERR_SCHEMA, "schema %s has no field %s here",
                             value.message->schema->name, missing);
    tw_span got = tw_view_title(view);
    return tw_value_fail(value, TW_ERR_TYPE, "expected %s, got %.*s", wanted, TW_SHOW(got));
}

/* The token of a scalar of this kind, or a zeroed one. */
static tw_token scalar(tw_value value, tw_value_kind kind, const char *wanted)
{
    tw_view view = tw_look_through(value);
    if (view.kind == kind || wrong_kind(value, &view, wanted))
        return view.token;
    return (tw_token){.bytes = {NULL, 0}};
}

tw_value_kind tw_kind_of(tw_value value)
{
    return tw_look(value).kind;
}

bool tw_is_set(tw_value value)
{
    return tw_kind_of(value) > TW_VALUE_NONE;
}

bool tw_as_bool(tw_value value)
{
    return scalar(value, TW_VALUE_BOOL, "a boolean").boolean;
}

int64_t tw_as_int(tw_value value)
{
    tw_token token = scalar(value, TW_VALUE_INT, "an integer");
    if (token.negative || token.u <= INT64_MAX)
        return token.i;
    tw_value_fail(value, TW_ERR_TYPE, "%" PRIu64 " does not fit an int64_t", token.u);
    return 0;
}

uint64_t tw_as_uint(tw_value value)
{
    tw_token token = scalar(value, TW_VALUE_INT, "an integer");
    if (!token.negative)
        return token.u;
    tw_value_fail(value, TW_ERR_TYPE, "%" PRId64 " does not fit a uint64_t", token.i);
    return 0;
}

double tw_as_float(tw_value value)
{
    tw_view view = tw_look_through(value);
    if (view.kind == TW_VALUE_INT)
        return view.token.negative ? (double)view.token.i : (double)view.token.u;
    return view.kind == TW_VALUE_FLOAT || wrong_kind(value, &view, "a float") ? view.token.real : 0;
}

tw_text tw_as_str(tw_value value)
{
    tw_span text = scalar(value, TW_VALUE_STR, "a string").bytes;
    return text.data ? tw_text_of(text) : (tw_text){"", 0};
}

tw_span tw_as_bytes(tw_value value)
{
    bool is_bigint = tw_kind_of(value) == TW_VALUE_BIGINT;
    return scalar(value, is_bigint ? TW_VALUE_BIGINT : TW_VALUE_BYTES, "bytes").bytes;
}

/* Buffers */

static tw_tokens copy_tokens(tw_value value, const tw_view *list)
{
    int64_t *ids = tw_arena_alloc(&value.message->arena, list->token.count, sizeof *ids);
    if (!ids) {
        tw_value_fail(value, TW_ERR_MEMORY, "out of memory");
        return (tw_tokens){0};
    }
    for (tw_cursor c = tw_view_items(list); tw_next(&c);)
        ids[c.index] = tw_as_int(c.value);
    return (tw_tokens){ids, list->token.count};
}

tw_tokens tw_as_tokens(tw_value value)
{
    tw_view view = tw_look(value);
    if (tw_is_sequence(view.kind))
        return copy_tokens(value, &view);
    if (view.kind == TW_VALUE_ARRAY || wrong_kind(value, &view, "token ids")) {
        tw_buffer array;
        (void)tw_view_buffer(&view, &array);
        if (tw_span_is(array.dtype, "q") || tw_span_is(array.dtype, "l"))
            return (tw_tokens){array.data.data, array.shape[0]};
        tw_value_fail(value, TW_ERR_TYPE, "expected token ids, got an array of typecode '%.*s'",
                      TW_SHOW(array.dtype));
    }
    return (tw_tokens){0};
}

bool tw_as_tensor(tw_value value, tw_tensor *tensor)
{
    tw_view view = tw_look(value);
    *tensor = (tw_tensor){0};
    if (!tw_is_buffer(view.kind))
        return wrong_kind(value, &view, "a buffer");
    tw_buffer buffer;
    if (!tw_view_buffer(&view, &buffer))
        return tw_value_fail(value, TW_ERR_MEMORY, "out of memory");
    tensor->kind = view.kind;
    tensor->dtype = tw_text_of(buffer.dtype);
    tensor->device = buffer.device.size ? tw_text_of(buffer.device) : (tw_text){"", 0};
    tensor->ndim = buffer.ndim;
    tensor->data = buffer.data;
    memcpy(tensor->shape, buffer.shape, buffer.ndim * sizeof *buffer.shape);
    return true;
}

/* Structs, objects and containers */

static tw_value absent_in(tw_value value)
{
    return (tw_value){.message = value.message};
}

tw_text tw_class_of(tw_value value)
{
    tw_view view = tw_look(value);
    if (view.kind == TW_VALUE_STRUCT || view.kind == TW_VALUE_OBJECT)
        return tw_text_of(tw_view_title(&view));
    wrong_kind(value, &view, "a struct or an object");
    return (tw_text){"", 0};
}

tw_value tw_state_of(tw_value value)
{
    tw_view view = tw_look(value);
    if (view.kind == TW_VALUE_OBJECT || wrong_kind(value, &view, "an object"))
        return view.inner;
    return absent_in(value);
}

/* An attribute is in the state, or in a part of it if the class is rebuilt by a call. */
static tw_value find_attribute(tw_value state, const char *name)
{
    static const char *const parts[] = {"kwargs", "state", "assigned"};
    tw_view view = tw_look(state);
    bool is_call = tw_view_item(&view, "call").at || tw_view_item(&view, "new").at;
    for (size_t i = 0; is_call && i < TW_COUNT(parts); i++) {
        tw_view part = tw_look(tw_view_item(&view, parts[i]));
        tw_value found = tw_view_item(&part, name);
        if (found.at)
            return found;
    }
    return tw_view_item(&view, name); /* `call` or `new` may be just an attribute */
}

tw_value tw_find(tw_value value, const char *name)
{
    tw_view view = tw_look(value);
    tw_value found = {0};
    if (view.kind == TW_VALUE_STRUCT) {
        size_t index = tw_field_index(view.type, tw_span_of(name), 0);
        if (index < view.type->count)
            found = tw_view_field(&view, index);
    } else if (view.kind == TW_VALUE_DICT) {
        found = tw_view_item(&view, name);
    } else if (view.kind == TW_VALUE_OBJECT) {
        found = find_attribute(view.inner, name);
    } else if (view.kind > TW_VALUE_NONE || tw_missing_name(value)) {
        wrong_kind(value, &view, "a struct, an object or a dict");
    }
    return found.at ? found : absent_in(value);
}

tw_value tw_get(tw_value value, const char *name)
{
    tw_value found = tw_find(value, name);
    if (!found.at) {
        tw_view view = tw_look(value);
        tw_span title = tw_view_title(&view);
        tw_value_fail(value, TW_ERR_SCHEMA, "%.*s has no \"%s\"", TW_SHOW(title), name);
    }
    return found;
}

tw_cursor tw_items(tw_value value)
{
    tw_view view = tw_look(value);
    if (view.kind >= TW_VALUE_LIST && view.kind <= TW_VALUE_STRUCT)
        return tw_view_items(&view);
    if (view.kind > TW_VALUE_NONE || tw_missing_name(value))
        wrong_kind(value, &view, "a container");
    return (tw_cursor){.rest = absent_in(value)};
}

size_t tw_length(tw_value value)
{
    tw_view view = tw_look(value);
    return view.kind == TW_VALUE_STRUCT ? view.type->count : tw_items(value).count;
}

tw_value tw_at(tw_value value, size_t index)
{
    tw_cursor c = tw_items(value);
    while (tw_next(&c)) {
        if (c.index == index)
            return c.value;
    }
    tw_value_fail(value, TW_ERR_ARGUMENT, "there is no item %zu among %zu", index, c.index);
    return absent_in(value);
}

/* Columns */

static tw_cursor column(tw_value list, size_t room)
{
    tw_view view = tw_look(list);
    if (!tw_is_sequence(view.kind)) {
        if (view.kind != TW_VALUE_NONE)
            wrong_kind(list, &view, "a list");
    } else if (view.token.count > room) {
        tw_value_fail(list, TW_ERR_ARGUMENT, "there are %zu items, and room for %zu",
                      view.token.count, room);
    } else {
        return tw_view_items(&view);
    }
    return (tw_cursor){0};
}

size_t tw_read_bools(tw_value list, bool *values, size_t room)
{
    tw_cursor c = column(list, room);
    while (tw_next(&c))
        values[c.index] = tw_as_bool(c.value);
    return c.count;
}

size_t tw_read_ints(tw_value list, int64_t *values, size_t room)
{
    tw_cursor c = column(list, room);
    while (tw_next(&c))
        values[c.index] = tw_as_int(c.value);
    return c.count;
}

size_t tw_read_floats(tw_value list, double *values, size_t room)
{
    tw_cursor c = column(list, room);
    while (tw_next(&c))
        values[c.index] = tw_as_float(c.value);
    return c.count;
}

size_t tw_read_texts(tw_value list, tw_text *values, size_t room)
{
    tw_cursor c = column(list, room);
    while (tw_next(&c))
        values[c.index] = tw_is_set(c.value) ? tw_as_str(c.value) : (tw_text){0};
    return c.count;
}

size_t tw_read_token_lists(tw_value list, tw_tokens *values, size_t room)
{
    tw_cursor c = column(list, room);
    while (tw_next(&c))
        values[c.index] = tw_as_tokens(c.value);
    return c.count;
}

size_t tw_read_values(tw_value list, tw_value *values, size_t room)
{
    tw_cursor c = column(list, room);
    while (tw_next(&c))
        values[c.index] = c.value;
    return c.count;
}
