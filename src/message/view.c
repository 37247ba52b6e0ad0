#include "message/view.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/stack.h"
#include "wire/copy.h"
#include "wire/permuted.h"

enum {
    /* A failure can cost as much as the whole message, and only the first is reported. */
    MOST_FAILED_OPENS = 3,
};

/* tw_cursor.shape. The cursor's `rest` has the container's declared type, or NULL. */
enum {
    SHAPE_ITEMS,
    SHAPE_PAIRS,
    SHAPE_FIELDS,       /* in order, perhaps without the last ones */
    SHAPE_NAMED_FIELDS, /* in a map, in any order */
};

/* The bytes have been validated, so no read in this file fails. */
static tw_reader reader_at(tw_value value)
{
    return tw_reader_of((tw_span){value.at, (size_t)(value.end - value.at)}, &value.message->error);
}

static tw_span read_bytes(tw_reader *r)
{
    tw_token token = {0};
    (void)tw_read(r, &token);
    return token.bytes;
}

static const uint8_t *after(tw_value value)
{
    const unsigned first = *value.at;
    if (first < TW_MP_FIXMAP || (first >= TW_MP_FIXSTR && first <= TW_MP_TRUE)) /* most values */
        return value.at + 1 +
               (first >= TW_MP_FIXSTR && first < TW_MP_NIL ? first - TW_MP_FIXSTR : 0);
    tw_reader r = reader_at(value);
    (void)tw_skip(&r, 1);
    return r.pos;
}

/* Embedded values */

static void expand_table(const tw_message *m, tw_embedded *table, tw_error *error)
{
    const tw_index index = {table->content, .max_depth = m->schema->limits.max_depth};
    tw_wire_cursor c = tw_cursor_at(&index, table->at, 1, error);
    tw_writer w = tw_writer_on_heap(m->schema->limits.max_frame, error);
    (void)tw_copy_expanded(&c, &w);
    tw_embedded_keep(table, &w);
}

/* Not inlined: it is rare, and tw_look should not carry its error on the stack. */
static TW_NOINLINE tw_value open_once(tw_message *m, tw_embedded *embedded, bool is_table)
{
    bool gave_up = m->failed_opens >= MOST_FAILED_OPENS && m->error.status != TW_OK;
    if (!embedded->opened.data && (is_table || !gave_up)) {
        tw_error error = {0};
        if (is_table)
            expand_table(m, embedded, &error);
        else
            m->schema->open_embedded(m, embedded, &error);
        m->failed_opens += !embedded->opened.data;
        /* Finding the way to a table's place would open the tables before it. */
        const tw_value place = {.message = m, .at = is_table ? NULL : embedded->at};
        if (!embedded->opened.data)
            tw_value_fail(place, error.status, "%s", error.message);
    }
    const tw_span opened = embedded->opened;
    return opened.data ? (tw_value){m, m->schema->any, opened.data, opened.data + opened.size}
                       : (tw_value){.message = m};
}

/* Looking */

static tw_value_kind kind_of_buffer(tw_buffer_kind kind)
{
    return (tw_value_kind)(TW_VALUE_ARRAY + (kind - TW_BUFFER_ARRAY));
}

static bool read_permuted(tw_value state, tw_buffer_kind kind, tw_permuted *value)
{
    const tw_index index = {{state.at, (size_t)(state.end - state.at)},
                            .max_depth = state.message->schema->limits.max_depth};
    return tw_read_permuted(tw_cursor_at(&index, state.at, 1, &state.message->error), kind, value);
}

/* A permuted tensor or ndarray is written as an object, and is seen as the buffer that it is. */
static TW_NOINLINE void look_at_object(tw_view *view)
{
    const tw_buffer_kind kind = tw_buffer_of_class(view->name);
    tw_permuted value;
    if (kind != TW_BUFFER_NONE && read_permuted(view->inner, kind, &value))
        view->kind = kind_of_buffer(kind);
}

static void look_at_form(tw_view *view, tw_reader *r, tw_value value)
{
    static const tw_value_kind kinds[] = {
        [TW_FORM_TUPLE] = TW_VALUE_TUPLE,     [TW_FORM_SET] = TW_VALUE_SET,
        [TW_FORM_FROZENSET] = TW_VALUE_SET,   [TW_FORM_BIGINT] = TW_VALUE_BIGINT,
        [TW_FORM_TEXT] = TW_VALUE_STR,        [TW_FORM_BYTEARRAY] = TW_VALUE_BYTES,
        [TW_FORM_ARRAY] = TW_VALUE_ARRAY,     [TW_FORM_TENSOR] = TW_VALUE_TENSOR,
        [TW_FORM_NDARRAY] = TW_VALUE_NDARRAY, [TW_FORM_OBJECT] = TW_VALUE_OBJECT,
        [TW_FORM_MESSAGE] = TW_VALUE_STRUCT,
    };
    const tw_message *m = value.message;
    view->kind = kinds[view->form];
    if (tw_form_holds_bytes(view->form))
        view->token =
            (tw_token){view->form == TW_FORM_TEXT ? TW_STR : TW_BIN, .bytes = read_bytes(r)};
    else if (view->kind == TW_VALUE_OBJECT || view->kind == TW_VALUE_STRUCT)
        view->name = read_bytes(r);
    if (view->kind == TW_VALUE_STRUCT) {
        view->type = value.at == m->body.data ? m->type : tw_schema_record(m->schema, view->name);
        view->token.count--;
    }
}

static void look_at_array(tw_view *view, tw_reader *r)
{
    switch (view->type ? view->type->kind : TW_KIND_WRAPPED) {
    case TW_KIND_WRAPPED:
        view->type = NULL;
        view->kind = TW_VALUE_LIST;
        break;
    case TW_KIND_LIST:
        view->kind = TW_VALUE_LIST;
        break;
    case TW_KIND_TUPLE:
    case TW_KIND_FIXED_TUPLE:
        view->kind = TW_VALUE_TUPLE;
        break;
    case TW_KIND_SET:
    case TW_KIND_FROZENSET:
        view->kind = TW_VALUE_SET;
        view->form = view->type->kind == TW_KIND_SET ? TW_FORM_SET : TW_FORM_FROZENSET;
        break;
    case TW_KIND_UNION:
        view->kind = TW_VALUE_STRUCT;
        view->type = tw_union_find_tag(view->type, read_bytes(r));
        view->token.count--;
        break;
    case TW_KIND_RECORD:
        view->kind = TW_VALUE_STRUCT;
        if (view->type->tag.size > 0 && tw_skip(r, 1))
            view->token.count--;
        break;
    default:
        view->kind = kind_of_buffer(tw_buffer_of_kind(view->type->kind));
    }
}

static void look_at_plain(tw_view *view, tw_reader *r, const tw_type *declared)
{
    static const tw_value_kind scalars[] = {
        [TW_NIL] = TW_VALUE_NONE,    [TW_BOOL] = TW_VALUE_BOOL, [TW_INT] = TW_VALUE_INT,
        [TW_FLOAT] = TW_VALUE_FLOAT, [TW_STR] = TW_VALUE_STR,   [TW_BIN] = TW_VALUE_BYTES,
    };
    const tw_type *owner = view->type = declared->owner[view->token.family];
    switch (view->token.family) {
    case TW_ARRAY:
        look_at_array(view, r);
        break;
    case TW_MAP:
        view->kind = owner && owner->kind == TW_KIND_RECORD ? TW_VALUE_STRUCT : TW_VALUE_DICT;
        break;
    case TW_EXT:
        view->kind = kind_of_buffer((tw_buffer_kind)view->token.ext_type);
        break;
    default:
        view->kind = scalars[view->token.family];
        view->type = owner && owner->kind == TW_KIND_ENUM ? owner : NULL;
    }
}

/* A stock frame has no forms. What looks like a marker there is one of the sender's extensions. */
static bool opens_form(tw_value value, const tw_reader *r, const tw_token *token)
{
    value.at = r->pos;
    return token->family == TW_ARRAY && tw_at_form(r, token->count) && !tw_embedded_at(value);
}

tw_view tw_look(tw_value value)
{
    tw_view view = {.kind = TW_VALUE_ABSENT};
    if (!value.at || !value.message)
        return view;
    tw_reader r = reader_at(value);
    tw_form_head head;
    head.form = TW_FORM_NONE;
    if (!tw_read(&r, &view.token) ||
        (opens_form(value, &r, &view.token) && !tw_read_form(&r, view.token.count, &head)))
        return view;
    if (view.token.family == TW_ARRAY || view.token.family == TW_EXT) {
        tw_embedded *embedded = tw_embedded_at(value);
        if (embedded)
            return tw_look(open_once(value.message, embedded, false));
    }
    if (head.form == TW_FORM_TABLE)
        return tw_look(
            open_once(value.message, tw_embedded_find(&value.message->tables, value.at), true));

    view.inner = (tw_value){value.message, value.message->schema->any, r.pos, value.end};
    view.form = head.form;
    if (head.form == TW_FORM_ANY)
        return tw_look(view.inner);
    if (head.form == TW_FORM_NONE) {
        look_at_plain(&view, &r, value.type);
    } else {
        view.token.count = head.count;
        look_at_form(&view, &r, value);
    }
    view.inner.at = r.pos;
    if (view.kind == TW_VALUE_OBJECT)
        look_at_object(&view);
    return view;
}

tw_view tw_look_through(tw_value value)
{
    tw_view view = tw_look(value);
    if (view.kind != TW_VALUE_OBJECT)
        return view;
    tw_view state = tw_look(view.inner);
    return tw_is_scalar(state.kind) && state.kind != TW_VALUE_NONE ? state : view;
}

static TW_NOINLINE bool copy_permuted(tw_value state, tw_buffer_kind kind, tw_buffer *buffer)
{
    tw_permuted value;
    return read_permuted(state, kind, &value) &&
           tw_unpermute(&value, &state.message->arena, buffer);
}

bool tw_view_buffer(const tw_view *view, tw_buffer *buffer)
{
    tw_reader r = reader_at(view->inner);
    tw_buffer_kind kind = (tw_buffer_kind)(TW_BUFFER_ARRAY + (view->kind - TW_VALUE_ARRAY));
    if (view->token.family == TW_EXT)
        (void)tw_read_buffer_ext(&r, &view->token, buffer);
    else if (view->form != TW_FORM_OBJECT)
        (void)tw_read_buffer(&r, kind, view->token.count, buffer);
    else if (!copy_permuted(view->inner, kind, buffer))
        return false;
    if (tw_span_is(buffer->device, "cpu"))
        buffer->device.size = 0;
    return true;
}

/* Cursors. `rest` is at the item last taken, which is passed over only when the next is wanted. */

tw_cursor tw_view_items(const tw_view *view)
{
    bool is_map = view->token.family == TW_MAP;
    tw_cursor cursor = {.rest = view->inner, .count = view->token.count};
    cursor.rest.type = view->type;
    if (view->kind == TW_VALUE_STRUCT)
        cursor.shape = is_map ? SHAPE_NAMED_FIELDS : SHAPE_FIELDS;
    else
        cursor.shape = is_map ? SHAPE_PAIRS : SHAPE_ITEMS;
    return cursor;
}

static bool is_indexed(const tw_cursor *c, size_t index)
{
    const tw_message *m = c->rest.message;
    /* Only the root's fields start at these places, since nothing else is on their level. */
    return c->shape == SHAPE_FIELDS && index < m->indexed && c->taken <= m->indexed &&
           c->rest.at == m->fields[c->taken ? c->taken - 1 : 0];
}

static const uint8_t *find_named(const tw_cursor *c, tw_span name)
{
    tw_reader r = reader_at(c->rest);
    for (size_t i = 0; i < c->count; i++) {
        if (tw_span_equal(read_bytes(&r), name))
            return r.pos;
        (void)tw_skip(&r, 1);
    }
    return NULL;
}

/* Moves to the field `index`, which is not before the cursor's. */
static tw_value take_field(tw_cursor *c, size_t index)
{
    const tw_type *record = c->rest.type;
    tw_value field = c->rest;
    field.type = record->members[index].type;
    if (c->shape == SHAPE_NAMED_FIELDS) {
        field.at = find_named(c, record->members[index].name);
    } else if (index >= c->count) {
        field.at = NULL;
    } else if (is_indexed(c, index)) {
        field.at = c->rest.at = c->rest.message->fields[index];
    } else {
        for (size_t i = c->taken ? c->taken - 1 : 0; i < index; i++)
            c->rest.at = after(c->rest);
        field.at = c->rest.at;
    }
    if (!field.at) {
        tw_span fallback = tw_detail_of(record)->fields[index].fallback;
        field.at = fallback.data;
        field.end = fallback.data + fallback.size;
    }
    return field;
}

static tw_value take_item(tw_cursor *c, size_t member, bool is_first)
{
    const tw_type *container = c->rest.type;
    if (!is_first)
        c->rest.at = after(c->rest);
    tw_value item = c->rest;
    item.type = container ? container->members[member].type : item.message->schema->any;
    return item;
}

bool tw_next(tw_cursor *c)
{
    const tw_type *container = c->rest.type;
    bool is_struct = container && (c->shape == SHAPE_FIELDS || c->shape == SHAPE_NAMED_FIELDS);
    c->index = c->taken;
    if (c->index == (is_struct ? container->count : c->count)) {
        c->value = c->key = (tw_value){.message = c->rest.message};
        c->field = NULL;
        return false;
    }
    if (is_struct) {
        c->field = tw_type_field(container, c->index);
        c->value = take_field(c, c->index);
    } else if (c->shape == SHAPE_PAIRS) {
        c->key = take_item(c, 0, c->index == 0);
        if (tw_is_stock(c->key.message))
            c->key.type = container ? container->stock_keys : c->key.message->schema->stock_key;
        c->value = take_item(c, 1, false);
    } else {
        bool is_fixed = container && container->kind == TW_KIND_FIXED_TUPLE;
        c->value = take_item(c, is_fixed ? c->index : 0, c->index == 0);
        if (container && container->stock_keys && tw_is_stock(c->value.message))
            c->value.type = container->stock_keys;
    }
    c->taken++;
    return true;
}

tw_value tw_view_field(const tw_view *view, size_t index)
{
    tw_cursor cursor = tw_view_items(view);
    return take_field(&cursor, index);
}

tw_value tw_view_item(const tw_view *view, const char *key)
{
    tw_cursor c = view->kind == TW_VALUE_DICT ? tw_view_items(view) : (tw_cursor){0};
    while (tw_next(&c)) {
        tw_view found = tw_look(c.key);
        if (found.kind == TW_VALUE_STR && tw_span_is(found.token.bytes, key))
            break;
    }
    return c.value;
}

/* Errors */

tw_span tw_view_title(const tw_view *view)
{
    static const char *const titles[] = {
        [TW_VALUE_ABSENT] = "nothing",     [TW_VALUE_NONE] = "None",
        [TW_VALUE_BOOL] = "a boolean",     [TW_VALUE_INT] = "an integer",
        [TW_VALUE_FLOAT] = "a float",      [TW_VALUE_BIGINT] = "an integer beyond 64 bits",
        [TW_VALUE_STR] = "a string",       [TW_VALUE_BYTES] = "bytes",
        [TW_VALUE_LIST] = "a list",        [TW_VALUE_TUPLE] = "a tuple",
        [TW_VALUE_SET] = "a set",          [TW_VALUE_DICT] = "a dict",
        [TW_VALUE_ARRAY] = "an array",     [TW_VALUE_TENSOR] = "a tensor",
        [TW_VALUE_NDARRAY] = "an ndarray",
    };
    if (view->kind == TW_VALUE_STRUCT)
        return view->type->name;
    return view->kind == TW_VALUE_OBJECT ? view->name : tw_span_of(titles[view->kind]);
}

bool tw_path_cursor(tw_path *path, const tw_cursor *cursor)
{
    if (cursor->field)
        return tw_path_name(path, tw_span_of(cursor->field->name));
    if (!cursor->key.at)
        return tw_path_index(path, cursor->index);
    tw_reader r = reader_at(cursor->key);
    tw_token key;
    return tw_read(&r, &key) && tw_path_key(path, &key, cursor->index);
}

typedef struct step {
    const tw_cursor *cursor;
    const struct step *outer;
} step;

/* Finds the way to `target`, and is then true; or with no target, to each embedded value. */
static bool find_paths(tw_value value, const step *way, const uint8_t *target, tw_path *paths)
{
    const tw_embedded *embedded = tw_embedded_at(value);
    if (target ? value.at == target : embedded != NULL) {
        tw_path *path = target ? paths : &paths[embedded - value.message->embedded.items];
        for (; way && !path->cut; way = way->outer)
            tw_path_cursor(path, way->cursor);
        return target != NULL;
    }
    if (embedded && !embedded->opened.data)
        return false;
    tw_view view = tw_look(value);
    if (!tw_is_scalar(view.kind) && !tw_has_stack())
        return false; /* only the path is lost */
    if (view.kind == TW_VALUE_OBJECT)
        return find_paths(view.inner, way, target, paths);
    if (view.kind < TW_VALUE_LIST || view.kind > TW_VALUE_STRUCT)
        return false;
    for (tw_cursor c = tw_view_items(&view); tw_next(&c);) {
        const step here = {&c, way};
        if (find_paths(c.key, &here, target, paths) || find_paths(c.value, &here, target, paths))
            return true;
    }
    return false;
}

tw_path tw_path_to(tw_value value)
{
    tw_path path = {0};
    if (value.at)
        (void)find_paths(value.message->root, NULL, value.at, &path);
    return path;
}

tw_path *tw_embedded_paths(tw_message *message)
{
    tw_path *paths = tw_arena_alloc(&message->arena, message->embedded.count, sizeof *paths);
    if (paths)
        (void)find_paths(message->root, NULL, NULL, paths);
    return paths;
}

bool tw_value_fail(tw_value value, tw_status status, const char *format, ...)
{
    tw_message *m = value.message;
    if (!m || m->error.status != TW_OK)
        return false;
    tw_path path = tw_path_to(value);
    size_t offset = (uintptr_t)value.at - (uintptr_t)m->frame.data;
    bool in_frame = offset < m->frame.size;
    m->error.status = status;
    m->error.offset = in_frame ? offset : 0;

    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(m->error.message, sizeof m->error.message, format, arguments);
    va_end(arguments);
    return tw_path_blame(&path, tw_message_title(m), in_frame, &m->error);
}

bool tw_fail_absent(tw_value value, tw_error *error)
{
    const tw_error *cause = value.message ? &value.message->error : NULL;
    if (cause && cause->status != TW_OK)
        return TW_FAIL(error, cause->status, cause->offset, "%s", cause->message);
    return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "the value is absent");
}
