#include "message/builder.h"

#include <stdlib.h>

#include "message/convert.h"
#include "message/validate.h"
#include "message/view.h"

#define MISUSE(b, ...) TW_FAIL(&(b)->error, TW_ERR_ARGUMENT, 0, __VA_ARGS__)

static bool push_level(tw_builder *b, tw_level level)
{
    if (b->depth == b->capacity) {
        size_t capacity = 2 * b->capacity + 8;
        tw_level *grown = realloc(b->levels, capacity * sizeof *grown);
        if (!grown)
            return TW_NO_MEMORY(&b->error);
        b->levels = grown;
        b->capacity = capacity;
    }
    b->levels[b->depth++] = level;
    return true;
}

static bool is_sound(const tw_builder *b)
{
    return b && b->error.status == TW_OK;
}

/* Counts a value that the caller then writes to the draft. False if the builder has failed. */
static bool begin_value(tw_builder *b, const char *name)
{
    if (!is_sound(b))
        return false;
    tw_level *level = &b->levels[b->depth - 1];
    if (name && (level->family != TW_MAP || level->count % 2 != 0))
        return MISUSE(b, "\"%s\" was given as a name where a value has none", name);
    if (b->depth == 1 && level->count > 0)
        return MISUSE(b, "a builder with no type takes one value");
    if (name)
        tw_write_str(&b->draft, tw_span_of(name));
    level->count += name ? 2 : 1;
    return true;
}

/* Containers */

static void open_level(tw_builder *b, tw_family family, tw_form form)
{
    tw_level level = {tw_writer_size(&b->draft), form != TW_FORM_NONE, family};
    /* A count that large takes the widest head, which tw_end can fill in without moving anything.
     */
    if (form == TW_FORM_NONE)
        tw_write_length(&b->draft, family, UINT32_MAX);
    else
        tw_write_form(&b->draft, form, UINT32_MAX - 1);
    (void)push_level(b, level);
}

static void close_level(tw_builder *b)
{
    tw_level level = b->levels[--b->depth];
    size_t count = level.family == TW_MAP ? level.count / 2 : level.count;
    uint8_t *head = b->draft.start + level.head;
    if (level.family == TW_MAP && level.count % 2 != 0)
        (void)MISUSE(b, "a key has no value");
    else if (count > UINT32_MAX)
        tw_writer_too_long(&b->draft, count);
    else
        (void)tw_pack_head(head, *head, sizeof(uint32_t), count);
}

void tw_begin_list(tw_builder *builder, const char *name)
{
    if (begin_value(builder, name))
        open_level(builder, TW_ARRAY, TW_FORM_NONE);
}

void tw_begin_tuple(tw_builder *builder, const char *name)
{
    if (begin_value(builder, name))
        open_level(builder, TW_ARRAY, TW_FORM_TUPLE);
}

void tw_begin_dict(tw_builder *builder, const char *name)
{
    if (begin_value(builder, name))
        open_level(builder, TW_MAP, TW_FORM_NONE);
}

void tw_begin_object(tw_builder *builder, const char *name, const char *class_name)
{
    if (!begin_value(builder, name))
        return;
    tw_write_form(&builder->draft, TW_FORM_OBJECT, 2);
    tw_write_str(&builder->draft, tw_span_of(class_name));
    open_level(builder, TW_MAP, TW_FORM_NONE);
}

/* The levels that the builder opened itself. */
static size_t own_levels(const tw_builder *b)
{
    return b->record ? 2 : 1;
}

void tw_end(tw_builder *builder)
{
    if (!is_sound(builder))
        return;
    if (builder->depth > own_levels(builder))
        close_level(builder);
    else
        (void)MISUSE(builder, "tw_end was called with nothing open");
}

/* Values */

void tw_put_none(tw_builder *builder, const char *name)
{
    if (begin_value(builder, name))
        tw_write_nil(&builder->draft);
}

void tw_put_bool(tw_builder *builder, const char *name, bool value)
{
    if (begin_value(builder, name))
        tw_write_bool(&builder->draft, value);
}

void tw_put_int(tw_builder *builder, const char *name, int64_t value)
{
    if (begin_value(builder, name))
        tw_write_int(&builder->draft, value);
}

void tw_put_uint(tw_builder *builder, const char *name, uint64_t value)
{
    if (begin_value(builder, name))
        tw_write_uint(&builder->draft, value);
}

void tw_put_float(tw_builder *builder, const char *name, double value)
{
    if (begin_value(builder, name))
        tw_write_float(&builder->draft, value);
}

void tw_put_str(tw_builder *builder, const char *name, const char *value)
{
    if (value)
        tw_put_text(builder, name, (tw_text){value, strlen(value)});
    else
        tw_put_none(builder, name);
}

void tw_put_text(tw_builder *builder, const char *name, tw_text value)
{
    if (begin_value(builder, name))
        tw_write_str(&builder->draft, tw_span_of_text(value));
}

void tw_put_bytes(tw_builder *builder, const char *name, const void *data, size_t size)
{
    if (begin_value(builder, name))
        tw_write_bin(&builder->draft, (tw_span){data, size});
}

void tw_put_tokens(tw_builder *builder, const char *name, tw_tokens value)
{
    const tw_tensor array = {
        .kind = TW_VALUE_ARRAY,
        .dtype = {"q", 1},
        .data = {value.data, value.count * sizeof(int64_t)},
    };
    tw_put_tensor(builder, name, &array);
}

void tw_put_tensor(tw_builder *builder, const char *name, const tw_tensor *value)
{
    if (!begin_value(builder, name))
        return;
    if (!tw_is_buffer(value->kind) || value->ndim > TW_MAX_DIMS) {
        (void)MISUSE(builder, "a tw_tensor must have a buffer's kind and at most 64 dimensions");
        return;
    }
    tw_buffer buffer = {
        .kind = (tw_buffer_kind)(TW_BUFFER_ARRAY + (value->kind - TW_VALUE_ARRAY)),
        .dtype = tw_span_of_text(value->dtype),
        .data = value->data,
        .ndim = value->ndim,
    };
    if (value->kind == TW_VALUE_TENSOR)
        buffer.device = tw_span_of_text(value->device);
    memcpy(buffer.shape, value->shape, value->ndim * sizeof *value->shape);
    tw_write_buffer(&builder->draft, TW_DIALECT_FORM, &buffer);
}

void tw_put_value(tw_builder *builder, const char *name, tw_value value)
{
    if (begin_value(builder, name))
        tw_convert_value(builder->schema, TW_CONVERT_DRAFT, builder->schema->any, value,
                         &builder->draft);
}

void tw_put_all(tw_builder *builder, tw_value value)
{
    if (!is_sound(builder))
        return;
    tw_view view = tw_look(value);
    if (view.kind != TW_VALUE_STRUCT && view.kind != TW_VALUE_DICT) {
        (void)MISUSE(builder, "tw_put_all takes a struct or a dict");
        return;
    }
    for (tw_cursor c = tw_view_items(&view); tw_next(&c);) {
        if (c.key.at)
            tw_put_value(builder, NULL, c.key);
        tw_put_value(builder, c.field ? c.field->name : NULL, c.value);
    }
}

/* Beginning and finishing */

tw_builder *tw_builder_new(const tw_schema *schema, const char *type)
{
    tw_builder *b = schema ? calloc(1, sizeof *b) : NULL;
    if (!b)
        return NULL;
    b->schema = schema;
    b->draft = tw_writer_on_heap(schema->limits.max_frame, &b->error);
    tw_write_header(&b->draft, 0, 1);
    if (push_level(b, (tw_level){.family = TW_ARRAY}) && type) {
        b->record = tw_schema_require(schema, tw_span_of(type), &b->error);
        if (begin_value(b, NULL))
            open_level(b, TW_MAP, TW_FORM_NONE);
    }
    return b;
}

void tw_builder_free(tw_builder *builder)
{
    if (builder) {
        free(builder->draft.start);
        free(builder->levels);
    }
    free(builder);
}

tw_message *tw_finish_draft(const tw_schema *schema, const tw_type *record, tw_writer *draft)
{
    /* Validating the draft checks its text and its buffers. */
    tw_message source = {.schema = schema, .body = tw_written(draft), .draft_of = record};
    tw_writer w = tw_writer_on_heap(schema->limits.max_frame, draft->error);
    if (tw_writer_finish(draft) && tw_validate(&source, TW_VALIDATE_QUICKLY, w.error) == TW_VALID)
        tw_convert_to_frame(schema, TW_CONVERT_STRICT, record, source.root, &w);
    tw_message_reset(&source);
    return tw_message_adopt(schema, &w);
}

static tw_message *finish(tw_builder *b)
{
    if (b->depth > own_levels(b))
        (void)MISUSE(b, "a container was not closed with tw_end");
    if (is_sound(b) && b->levels[0].count == 0)
        (void)MISUSE(b, "no value was put");
    if (is_sound(b) && b->record)
        close_level(b);
    return tw_finish_draft(b->schema, b->record, &b->draft);
}

tw_message *tw_builder_finish(tw_builder *builder, tw_error *error)
{
    tw_message *message = NULL;
    if (!builder) {
        (void)TW_NO_MEMORY(error);
    } else if (error->status == TW_OK) {
        message = finish(builder);
        if (!message)
            *error = builder->error;
    }
    tw_builder_free(builder);
    return message;
}
