/* Two steps: the node graph becomes a draft, in which a struct is an object whose state names its
 * fields, and the converter lays that out by the schema. */
#include "convert/from_pickle.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "convert/convert.h"
#include "message/path.h"
#include "pickle/buffers.h"

typedef struct drafter {
    const tw_schema *schema;
    tw_writer out;
} drafter;

typedef struct class_name {
    uint8_t text[256];
    size_t size;
} class_name;

static void write_node(drafter *d, const tw_node *node);

static void write_items(drafter *d, const tw_node *node)
{
    /* Stopping at an error bounds the work by the writer's limit. */
    for (size_t i = 0; i < node->count && d->out.error->status == TW_OK; i++)
        write_node(d, node->items[i]);
}

static void write_list(drafter *d, const tw_node *node)
{
    tw_write_length(&d->out, TW_ARRAY, node->count);
    write_items(d, node);
}

static void write_form(drafter *d, tw_form form, const tw_node *node)
{
    bool has_items = node->kind >= TW_NODE_LIST;
    tw_write_form(&d->out, form, has_items ? node->count : 1);
    if (has_items)
        write_items(d, node);
    else
        tw_write_bin(&d->out, node->bytes);
}

static void begin_object(drafter *d, tw_span name)
{
    tw_write_form(&d->out, TW_FORM_OBJECT, 2);
    tw_write_str(&d->out, name);
}

/* "module.name", which lives in `name`. */
static tw_span join_name(drafter *d, const tw_node *global, class_name *name)
{
    tw_span module = global->items[0]->bytes, last = global->items[1]->bytes;
    if (tw_span_is(module, "__mp_main__")) /* what a spawned child calls it */
        module = tw_span_of("__main__");
    name->size = module.size + 1 + last.size;
    if (name->size > sizeof name->text || !tw_is_utf8(module) || !tw_is_utf8(last)) {
        tw_error_set(d->out.error, TW_ERR_MALFORMED, 0,
                     "a name in the pickle is too long or not text");
        return tw_span_of("");
    }
    memcpy(name->text, module.data, module.size);
    name->text[module.size] = '.';
    memcpy(name->text + module.size + 1, last.data, last.size);
    return (tw_span){name->text, name->size};
}

static TW_NOINLINE void write_global(drafter *d, const tw_node *global)
{
    class_name name;
    tw_span last = global->items[1]->bytes;
    bool is_dtype = tw_span_is(global->items[0]->bytes, "torch") && tw_is_ascii(last) &&
                    tw_item_size(TW_BUFFER_TENSOR, last) > 0;
    begin_object(d, tw_span_of(is_dtype ? "torch.dtype" : "builtins.type"));
    tw_write_str(&d->out, is_dtype ? last : join_name(d, global, &name));
}

/* Calls */

/* The state of an object that needs arguments, as in docs/wire-format.md. */
static void write_parts(drafter *d, const char *how, const tw_node *const *parts)
{
    static const char *const keys[TW_CALL_ITEMS] = {
        [TW_CALL_KWARGS] = "kwargs",
        [TW_CALL_STATE] = "state",
        [TW_CALL_APPENDED] = "appended",
        [TW_CALL_ASSIGNED] = "assigned",
    };
    size_t count = 1;
    for (size_t i = TW_CALL_KWARGS; i < TW_CALL_ITEMS; i++)
        count += parts[i] != NULL;
    tw_write_length(&d->out, TW_MAP, count);
    tw_write_str(&d->out, tw_span_of(how));
    write_list(d, parts[TW_CALL_ARGS]);
    for (size_t i = TW_CALL_KWARGS; i < TW_CALL_ITEMS; i++) {
        if (parts[i]) {
            tw_write_str(&d->out, tw_span_of(keys[i]));
            write_node(d, parts[i]);
        }
    }
}

/* msgspec pickles a Struct with keyword-only fields as rebuild(class, fields). */
static bool write_rebuilt_struct(drafter *d, const tw_node *args)
{
    static const tw_node no_args = {.kind = TW_NODE_TUPLE};
    if (args->count != 2 || args->items[0]->kind != TW_NODE_GLOBAL ||
        args->items[1]->kind != TW_NODE_DICT)
        return false;
    class_name storage;
    tw_span name = join_name(d, args->items[0], &storage);
    const tw_type *record = tw_schema_record(d->schema, name);
    if (!record) /* it may have moved to another module */
        record = tw_schema_record(d->schema, tw_short_name(name));

    begin_object(d, record ? tw_detail_of(record)->qualified : name);
    if (record) {
        write_node(d, args->items[1]);
    } else {
        const tw_node *parts[TW_CALL_ITEMS] = {NULL, &no_args, args->items[1]};
        write_parts(d, "call", parts);
    }
    return true;
}

/* Any other Struct is its class called with every field. */
static void write_positional_fields(drafter *d, const tw_type *record, const tw_node *args)
{
    if (args->count != record->count)
        tw_error_set(d->out.error, TW_ERR_SCHEMA, 0,
                     "the sender's %s has %zu fields, and that of schema %s has %zu",
                     record->name.data, args->count, d->schema->name, record->count);
    tw_write_length(&d->out, TW_MAP, record->count);
    for (size_t i = 0; i < record->count && d->out.error->status == TW_OK; i++) {
        tw_write_str(&d->out, record->members[i].name);
        write_node(d, args->items[i]);
    }
}

static bool are_raw_fields(const tw_type *record, const tw_node *args)
{
    bool fit = args->count == record->count;
    for (size_t i = 0; fit && i < args->count; i++) {
        const tw_node *data = args->items[i];
        size_t item_size = tw_item_size(TW_BUFFER_NDARRAY, tw_detail_of(record)->fields[i].dtype);
        fit = (data->kind == TW_NODE_BYTES || data->kind == TW_NODE_BYTEARRAY) && item_size > 0 &&
              data->bytes.size % item_size == 0;
    }
    return fit;
}

/* A struct of ndarrays may be pickled as a call of its maker with their bytes. */
static TW_NOINLINE bool write_made_struct(drafter *d, tw_span function, const tw_node *args)
{
    const tw_type *record = NULL;
    for (size_t i = 0; !record && i < d->schema->record_count; i++) {
        if (tw_span_equal(tw_detail_of(d->schema->records[i])->maker, function))
            record = d->schema->records[i];
    }
    if (!record || !are_raw_fields(record, args))
        return false;

    begin_object(d, tw_detail_of(record)->qualified);
    tw_write_length(&d->out, TW_MAP, record->count);
    for (size_t i = 0; i < record->count; i++) {
        tw_buffer field = {.kind = TW_BUFFER_NDARRAY, .data = args->items[i]->bytes, .ndim = 1};
        field.dtype = tw_detail_of(record)->fields[i].dtype;
        field.shape[0] = field.data.size / tw_item_size(field.kind, field.dtype);
        tw_write_str(&d->out, record->members[i].name);
        tw_write_buffer(&d->out, TW_DIALECT_FORM, &field);
    }
    return true;
}

/* The state of a call of `name` with nothing but arguments. False if it has no special one. */
static bool write_simple_state(drafter *d, tw_span name, const tw_node *args)
{
    const tw_type *record = tw_schema_record(d->schema, name);
    bool has_one = args->count == 1;
    if (record)
        write_positional_fields(d, record, args);
    else if (has_one && (tw_schema_enum(d->schema, name) || tw_span_is(name, "http.HTTPStatus") ||
                         tw_span_is(name, "torch.device")))
        write_node(d, args->items[0]);
    else if (has_one && tw_span_is(name, "torch.Size") && args->items[0]->kind == TW_NODE_TUPLE)
        write_list(d, args->items[0]);
    else
        return false;
    return true;
}

static TW_NOINLINE void write_call(drafter *d, const tw_node *call)
{
    const tw_node *const *parts = (const tw_node *const *)call->items;
    const tw_node *callee = parts[TW_CALL_CALLEE], *args = parts[TW_CALL_ARGS];
    const tw_node *state = parts[TW_CALL_STATE];
    bool is_new = call->kind == TW_NODE_NEW;
    bool is_bare = !parts[TW_CALL_KWARGS] && !parts[TW_CALL_APPENDED] && !parts[TW_CALL_ASSIGNED];
    if (callee->kind != TW_NODE_GLOBAL) {
        tw_error_set(d->out.error, TW_ERR_UNSUPPORTED, 0, "the pickle calls the result of a call");
        return;
    }
    if (!is_new && is_bare &&
        (tw_node_names(callee, "msgspec._utils.rebuild")
             ? write_rebuilt_struct(d, args)
             : tw_write_pickled_buffer(&d->out, call, d->schema->limits)))
        return;

    class_name storage;
    tw_span name = join_name(d, callee, &storage);
    if (!is_new && write_made_struct(d, name, args))
        return;
    begin_object(d, name);
    if (is_new && is_bare && args->count == 0)
        write_node(d, state ? state : &(const tw_node){.kind = TW_NODE_NONE});
    else if (is_new || !is_bare || state || !write_simple_state(d, name, args))
        write_parts(d, is_new ? "new" : "call", parts);
}

/* Python writes an integer of 64 unsigned bits with a ninth byte for its sign. */
static void write_bigint(drafter *d, const tw_node *node)
{
    uint64_t value;
    if (node->bytes.size == sizeof value + 1 && node->bytes.data[sizeof value] == 0) {
        memcpy(&value, node->bytes.data, sizeof value);
        tw_write_uint(&d->out, value);
    } else {
        write_form(d, TW_FORM_BIGINT, node);
    }
}

static void write_node(drafter *d, const tw_node *node)
{
    tw_writer *w = &d->out;
    /* clang-format off */
    switch (node->kind) {
    case TW_NODE_NONE:      tw_write_nil(w); break;
    case TW_NODE_BOOL:      tw_write_bool(w, node->integer); break;
    case TW_NODE_INT:       tw_write_int(w, node->integer); break;
    case TW_NODE_FLOAT:     tw_write_float(w, node->real); break;
    case TW_NODE_BIGINT:    write_bigint(d, node); break;
    case TW_NODE_BYTES:     tw_write_bin(w, node->bytes); break;
    case TW_NODE_BYTEARRAY: write_form(d, TW_FORM_BYTEARRAY, node); break;
    case TW_NODE_LIST:      write_list(d, node); break;
    case TW_NODE_TUPLE:     write_form(d, TW_FORM_TUPLE, node); break;
    case TW_NODE_SET:       write_form(d, TW_FORM_SET, node); break;
    case TW_NODE_FROZENSET: write_form(d, TW_FORM_FROZENSET, node); break;
    case TW_NODE_GLOBAL:    write_global(d, node); break;
    case TW_NODE_CALL:
    case TW_NODE_NEW:       write_call(d, node); break;
    /* clang-format on */
    case TW_NODE_STR:
        if (tw_is_utf8(node->bytes))
            tw_write_str(w, node->bytes);
        else
            write_form(d, TW_FORM_TEXT, node);
        break;
    case TW_NODE_DICT:
        tw_write_length(w, TW_MAP, node->count / 2);
        write_items(d, node);
        break;
    case TW_NODE_PERSISTENT:
        tw_error_set(w->error, TW_ERR_UNSUPPORTED, 0, "the pickle has a persistent id");
    }
}

/* Returns the size of the draft. */
static size_t transcode(const tw_schema *schema, const tw_node *root, bool whole, tw_writer *w)
{
    drafter d = {schema, tw_writer_on_heap(w->max_size, w->error)};
    write_node(&d, root);
    if (tw_writer_finish(&d.out)) {
        tw_message holder;
        tw_value draft = tw_trusted_value(&holder, schema, schema->any, tw_written(&d.out));
        if (whole)
            tw_convert_to_frame(schema, TW_CONVERT_EXACT, NULL, draft, w);
        else
            tw_convert_value(schema, TW_CONVERT_EXACT, schema->any, draft, w);
    } else if (whole) {
        tw_path_blame(&(tw_path){0}, tw_span_of("frame"), false, w->error);
    }
    size_t size = tw_writer_size(&d.out);
    free(d.out.start);
    return size;
}

void tw_pickle_to_frame(const tw_schema *schema, tw_span pickle, tw_writer *w)
{
    tw_unpickler u;
    tw_unpickler_init(&u, pickle, schema->limits, w->error);
    const tw_node *root = tw_unpickle(&u);
    if (root && tw_expect_end(&u.input))
        transcode(schema, root, true, w);
    else
        tw_path_blame(&(tw_path){0}, tw_span_of("frame"), true, w->error);
    tw_unpickler_reset(&u);
}

size_t tw_pickle_to_value(const tw_schema *schema, tw_unpickler *u, tw_writer *w)
{
    const tw_node *root = tw_unpickle(u);
    if (!root)
        return 0;
    size_t size = transcode(schema, root, false, w);
    /* Nodes that write nothing cost time too. */
    const uint64_t read = root->size.bytes + TW_BYTES_PER_VALUE * root->size.values;
    return size > read ? size : read;
}
