/* Two steps: the node graph becomes a draft, in which a struct is an object whose state names its
 * fields, and the converter lays that out by the schema. */
#include "convert/from_pickle.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/stack.h"
#include "base/utf8.h"
#include "message/converter.h"
#include "message/path.h"
#include "pickle/classes.h"
#include "pickle/interpreter.h"
#include "schema/fingerprint.h"

typedef struct drafter {
    const tw_schema *schema;
    tw_writer out;
} drafter;

static void write_node(drafter *d, const tw_node *node);

/* A list, or the form of any other container. */
static void write_items(drafter *d, tw_form form, const tw_node *node)
{
    if (form != TW_FORM_NONE)
        tw_write_form(&d->out, form, node->count);
    else if (node->kind == TW_NODE_DICT)
        tw_write_length(&d->out, TW_MAP, node->count / 2);
    else
        tw_write_length(&d->out, TW_ARRAY, node->count);
    /* Stopping at an error bounds the work by the writer's limit. */
    for (size_t i = 0; i < node->count && d->out.error->status == TW_OK; i++)
        write_node(d, node->items[i]);
}

/* Calls */

/* An object that needs arguments, as in docs/wire-format.md. */
static void write_by_parts(drafter *d, const char *how, const tw_node *const *parts)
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
    tw_write_object(&d->out, parts[TW_CALL_CALLEE]->bytes);
    tw_write_length(&d->out, TW_MAP, count);
    tw_write_str(&d->out, tw_span_of(how));
    write_items(d, TW_FORM_NONE, parts[TW_CALL_ARGS]);
    for (size_t i = TW_CALL_KWARGS; i < TW_CALL_ITEMS; i++) {
        if (parts[i]) {
            tw_write_str(&d->out, tw_span_of(keys[i]));
            write_node(d, parts[i]);
        }
    }
}

static void write_struct(drafter *d, const tw_node *name, const tw_node *fields)
{
    static const tw_node no_args = {.kind = TW_NODE_TUPLE};
    const tw_type *record = tw_schema_record(d->schema, name->bytes);
    if (!record) /* it may have moved to another module */
        record = tw_schema_record(d->schema, tw_short_name(name->bytes));
    if (record && !record->has_own_state) {
        tw_write_object(&d->out, tw_detail_of(record)->qualified);
        write_node(d, fields);
    } else {
        write_by_parts(d, "call", (const tw_node *[TW_CALL_ITEMS]){name, &no_args, fields});
    }
}

static void write_member(drafter *d, tw_span class_name, tw_span name)
{
    const tw_type *type = tw_schema_enum(d->schema, class_name);
    for (size_t i = 0; type && i < type->choice_count; i++) {
        const tw_choice *choice = &type->choices[i];
        if (tw_span_is(name, choice->name) && choice->value.family != TW_EXT) {
            tw_write_object(&d->out, class_name);
            tw_write_token(&d->out, &choice->value);
            return;
        }
    }
    tw_error_set(d->out.error, TW_ERR_UNSUPPORTED, 0,
                 "the pickle takes %.*s from %.*s, which is no member of an enum of schema %s",
                 TW_SHOW(name), TW_SHOW(class_name), d->schema->name);
}

/* The struct of ndarrays that a call of its maker with their bytes gives, or NULL. */
static const tw_type *made_by(const tw_schema *schema, tw_span function, const tw_node *args)
{
    const tw_type *record = NULL;
    for (size_t i = 0; !record && i < schema->record_count; i++) {
        if (tw_span_equal(tw_detail_of(schema->records[i])->maker, function))
            record = schema->records[i];
    }
    bool fit = record && args->count == record->count;
    for (size_t i = 0; fit && i < args->count; i++) {
        const tw_node *data = args->items[i];
        size_t item_size = tw_item_size(TW_BUFFER_NDARRAY, tw_detail_of(record)->fields[i].dtype);
        fit = (data->kind == TW_NODE_BYTES || data->kind == TW_NODE_BYTEARRAY) &&
              data->bytes.size % item_size == 0;
    }
    return fit ? record : NULL;
}

/* A struct that is given each field in turn: as a value, or if it `is_made` as bytes. */
static void write_fields(drafter *d, const tw_type *record, const tw_node *args, bool is_made)
{
    (void)tw_check_layout(record, args->count, 0, d->schema->name, 0, d->out.error);
    tw_write_object(&d->out, tw_detail_of(record)->qualified);
    tw_write_length(&d->out, TW_MAP, record->count);
    for (size_t i = 0; i < record->count && d->out.error->status == TW_OK; i++) {
        tw_write_str(&d->out, record->members[i].name);
        if (is_made) {
            const tw_span dtype = tw_detail_of(record)->fields[i].dtype,
                          data = args->items[i]->bytes;
            const uint64_t length = data.size / tw_item_size(TW_BUFFER_NDARRAY, dtype), stride = 1;
            tw_write_strided(&d->out,
                             &(tw_strided){TW_BUFFER_NDARRAY, .dtype = dtype, .storage = data,
                                           .ndim = 1, .shape = &length, .strides = &stride});
        } else {
            write_node(d, args->items[i]);
        }
    }
}

static TW_NOINLINE void write_call(drafter *d, const tw_node *call)
{
    const tw_node *const *parts = (const tw_node *const *)call->items;
    const tw_node *args = parts[TW_CALL_ARGS], *state = parts[TW_CALL_STATE];
    if (parts[TW_CALL_CALLEE]->kind != TW_NODE_NAME) {
        tw_error_set(d->out.error, TW_ERR_UNSUPPORTED, 0, "the pickle calls the result of a call");
        return;
    }
    const tw_span name = parts[TW_CALL_CALLEE]->bytes;
    const bool is_new = call->kind == TW_NODE_NEW;
    const bool is_bare =
        !parts[TW_CALL_KWARGS] && !parts[TW_CALL_APPENDED] && !parts[TW_CALL_ASSIGNED];
    const bool only_args = !is_new && is_bare && !state;
    const tw_type *made = only_args ? made_by(d->schema, name, args) : NULL;
    const tw_type *record = made || !only_args ? made : tw_schema_record(d->schema, name);
    const tw_pickled_as as = record ? TW_PICKLED_NEVER : tw_find_class(d->schema, name).as;

    if (record && !record->has_own_state) {
        write_fields(d, record, args, made);
    } else if (only_args && args->count == 1 && as == TW_PICKLED_BY_VALUE) {
        tw_write_object(&d->out, name);
        write_node(d, args->items[0]);
    } else if (is_new && is_bare && args->count == 0 && as != TW_PICKLED_BY_PARTS) {
        tw_write_object(&d->out, name);
        write_node(d, state ? state : &(const tw_node){.kind = TW_NODE_NONE});
    } else {
        write_by_parts(d, is_new ? "new" : "call", parts);
    }
}

static void write_node(drafter *d, const tw_node *node)
{
    tw_writer *w = &d->out;
    if (node->kind >= TW_NODE_LIST && !tw_check_stack(w->error))
        return;
    /* clang-format off */
    switch (node->kind) {
    case TW_NODE_NONE:      tw_write_nil(w); break;
    case TW_NODE_BOOL:      tw_write_bool(w, node->integer); break;
    case TW_NODE_INT:       tw_write_int(w, node->integer); break;
    case TW_NODE_FLOAT:     tw_write_float(w, node->real); break;
    case TW_NODE_BIGINT:    tw_write_bigint(w, node->bytes); break;
    case TW_NODE_BYTES:     tw_write_bin(w, node->bytes); break;
    case TW_NODE_BYTEARRAY: tw_write_bytes_form(w, TW_FORM_BYTEARRAY, node->bytes); break;
    case TW_NODE_BUFFER:    tw_write_strided(w, node->buffer); break;
    case TW_NODE_LIST:
    case TW_NODE_DICT:      write_items(d, TW_FORM_NONE, node); break;
    case TW_NODE_TUPLE:     write_items(d, TW_FORM_TUPLE, node); break;
    case TW_NODE_SET:       write_items(d, TW_FORM_SET, node); break;
    case TW_NODE_FROZENSET: write_items(d, TW_FORM_FROZENSET, node); break;
    case TW_NODE_STRUCT:    write_struct(d, node->items[0], node->items[1]); break;
    case TW_NODE_MEMBER:    write_member(d, node->items[0]->bytes, node->items[1]->bytes); break;
    case TW_NODE_CALL:
    case TW_NODE_NEW:       write_call(d, node); break;
    /* clang-format on */
    case TW_NODE_STR:
        if (tw_is_utf8(node->bytes))
            tw_write_str(w, node->bytes);
        else if (tw_is_python_text(node->bytes))
            tw_write_bytes_form(w, TW_FORM_TEXT, node->bytes);
        else
            tw_error_set(w->error, TW_ERR_MALFORMED, 0, "text in the pickle is not UTF-8");
        break;
    case TW_NODE_OBJECT:
        tw_write_object(w, node->items[0]->bytes);
        write_node(d, node->items[1]);
        break;
    case TW_NODE_NAME:
        tw_write_object(w, tw_span_of("builtins.type"));
        tw_write_str(w, node->bytes);
        break;
    default:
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
    const tw_node *root = tw_interpret_pickle(&u);
    if (root) /* as for CPython, whatever follows the pickle is no part of it */
        transcode(schema, root, true, w);
    else
        tw_path_blame(&(tw_path){0}, tw_span_of("frame"), true, w->error);
    tw_unpickler_reset(&u);
}

size_t tw_pickle_to_value(const tw_schema *schema, tw_unpickler *u, tw_writer *w)
{
    const tw_node *root = tw_interpret_pickle(u);
    if (!root)
        return 0;
    size_t drafted = transcode(schema, root, false, w);
    return MAX(MAX(drafted, tw_writer_size(w)),
               root->size.values + root->size.bytes / sizeof(uint64_t));
}
