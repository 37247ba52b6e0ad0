#include "message/builder.h"

#include <stdlib.h>

#include "message/converter.h"

#define MISUSE(b, ...) TW_FAIL(&(b)->error, TW_ERR_ARGUMENT, 0, __VA_ARGS__)

enum {
    FIELD_DEPTH = 2, /* within the frame and the record */
};

/* Stands for the declared type within a value that does not fit. */
static const tw_type unfit;

/* Fields */

static bool is_at_field(const tw_builder *b)
{
    return b->record && b->depth == FIELD_DEPTH;
}

static void end_field(tw_builder *b)
{
    b->key = tw_writer_size(&b->draft);
    if (b->level->count == 0)
        return;
    b->places[b->field].end = b->key;
    b->places[b->field].fits = b->fits;
    b->all_fit &= b->fits;
}

/* The field's name has just been written. */
static TW_NOINLINE bool begin_field(tw_builder *b)
{
    tw_reader r = tw_reader_of(tw_written(&b->draft), &b->error);
    r.pos += b->key;
    tw_token name;
    tw_path path = {0};
    if (b->error.status != TW_OK || !tw_read(&r, &name))
        return false;
    if (!tw_next_field(b->schema, b->record, &name, &b->field, &path, &b->error))
        return tw_path_blame(&path, b->record->name, false, &b->error);
    b->places[b->field].start = tw_writer_size(&b->draft);
    b->level->types[1] = b->record->members[b->field].type;
    b->fits = tw_builder_has_room(b, 0);
    return true;
}

/* Values */

TW_INLINE void write_text(tw_builder *b, const tw_type *type, tw_span text)
{
    if (!(type->plain & TW_BIT(TW_STR)))
        b->fits = false;
    tw_builder_text(b, text);
}

static const tw_type *begin_entry(tw_builder *b, const char *name)
{
    tw_level *level = b->level;
    if (name && (level->family != TW_MAP || level->count % 2 != 0))
        (void)MISUSE(b, "\"%s\" was given as a name where a value has none", name);
    else if (b->depth == 1 && level->count > 0)
        (void)MISUSE(b, "a builder with no type takes one value");
    if (b->error.status != TW_OK)
        return NULL;

    const bool at_field = is_at_field(b);
    size_t count = level->count;
    if (at_field && count % 2 == 0)
        end_field(b);
    if (name)
        write_text(b, level->types[count++ % 2], tw_span_of(name));
    if (at_field && count % 2 != 0 && !begin_field(b))
        return NULL;
    level->count = count + 1;
    return level->types[count % 2];
}

/* Counts a value that the caller then writes to the draft, and returns its declared type. NULL if
 * the builder has failed. */
TW_INLINE const tw_type *begin_value(tw_builder *b, const char *name)
{
    if (!tw_builder_is_sound(b))
        return NULL;
    if (name || !b->level->is_list)
        return begin_entry(b, name);
    b->level->count++;
    return b->level->types[0];
}

TW_INLINE bool begin_scalar(tw_builder *b, const char *name, tw_family family)
{
    const tw_type *type = begin_value(b, name);
    if (type && TW_UNLIKELY(!(type->plain & TW_BIT(family))))
        b->fits = false;
    return type != NULL;
}

/* For a value that is always left to the converter. */
static bool begin_unfit(tw_builder *b, const char *name)
{
    if (!begin_value(b, name))
        return false;
    b->fits = false;
    return true;
}

/* Containers */

static TW_COLD bool add_levels(tw_builder *b)
{
    size_t capacity = 2 * b->capacity + 8;
    tw_level *grown = realloc(b->levels, capacity * sizeof *grown);
    if (!grown)
        return TW_NO_MEMORY(&b->error);
    b->levels = grown;
    b->capacity = capacity;
    return true;
}

/* The caller writes a head next. `values` is NULL if the container does not fit. */
TW_INLINE bool push_level(tw_builder *b, tw_family family, const tw_type *keys,
                          const tw_type *values)
{
    const unsigned max_depth = b->schema->limits.max_depth;
    if (b->depth > max_depth)
        return TW_FAIL(&b->error, TW_ERR_LIMIT, 0, "values nest deeper than the limit of %u",
                       max_depth);
    if (b->depth == b->capacity && !add_levels(b))
        return false;
    b->level = &b->levels[b->depth++];
    *b->level = (tw_level){
        .head = tw_writer_size(&b->draft),
        .family = family,
        .is_list = family == TW_ARRAY && b->depth > 1,
        .types = {values ? keys : &unfit, values ? values : &unfit},
    };
    if (!values || !tw_builder_has_room(b, 0))
        b->fits = false;
    return true;
}

static void open_map(tw_builder *b, const tw_type *keys, const tw_type *values)
{
    if (push_level(b, TW_MAP, keys, values))
        tw_write_length(&b->draft, TW_MAP, 0);
}

/* Replaces the one byte that was left for a head. */
static void widen_head(tw_writer *w, const tw_level *level, uint32_t count)
{
    uint8_t head[TW_MAX_HEAD];
    size_t size = (size_t)(tw_pack_length(head, level->family, count) - head);
    if (!tw_reserve(w, size - 1))
        return;
    uint8_t *at = w->start + level->head;
    memmove(at + size, at + 1, (size_t)(w->pos - at) - 1);
    memcpy(at, head, size);
    w->pos += size - 1;
}

/* The number of items or pairs in the innermost container. False if no head can say it. */
TW_INLINE bool count_level(tw_builder *b, uint32_t *count)
{
    const tw_level *level = b->level;
    size_t entries = level->family == TW_MAP ? level->count / 2 : level->count;
    if (level->family == TW_MAP && level->count % 2 != 0)
        (void)MISUSE(b, "a key has no value");
    else if (entries > UINT32_MAX)
        tw_writer_too_long(&b->draft, entries);
    *count = (uint32_t)entries;
    return b->error.status == TW_OK;
}

/* Whether a list or a dict is an undeclared value here. */
static bool is_undeclared(const tw_type *type, tw_family family)
{
    return type->open && (!type->owner[family] || type->owner[family]->kind == TW_KIND_WRAPPED);
}

/* NULL if a list does not fit the type. */
static const tw_type *items_of(const tw_builder *b, const tw_type *type)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    if (owner && owner->kind >= TW_KIND_LIST && owner->kind <= TW_KIND_TUPLE)
        return owner->members[0].type;
    return is_undeclared(type, TW_ARRAY) ? b->schema->any : NULL;
}

void tw_begin_list(tw_builder *builder, const char *name)
{
    const tw_type *type = begin_value(builder, name);
    const tw_type *items = type ? items_of(builder, type) : NULL;
    if (type && push_level(builder, TW_ARRAY, items, items))
        tw_write_length(&builder->draft, TW_ARRAY, 0);
}

const tw_type *tw_builder_scalars(tw_builder *b, const char *name, size_t count)
{
    const tw_type *type = begin_value(b, name);
    if (!type)
        return NULL;
    const tw_type *items = items_of(b, type);
    if (!items || !tw_builder_has_room(b, 1))
        b->fits = false;
    tw_write_length(&b->draft, TW_ARRAY, count);
    return b->error.status != TW_OK ? NULL : items ? items : &unfit;
}

const tw_type *tw_builder_column(const tw_builder *b)
{
    bool is_column = tw_builder_is_sound(b) && b->record && b->depth == FIELD_DEPTH + 1 && b->fits;
    return is_column ? b->level->types[0] : NULL;
}

void tw_begin_tuple(tw_builder *builder, const char *name)
{
    if (begin_value(builder, name) && push_level(builder, TW_ARRAY, NULL, NULL)) {
        tw_write_form(&builder->draft, TW_FORM_TUPLE, 0);
        builder->level->count = 1;
    }
}

void tw_begin_dict(tw_builder *builder, const char *name)
{
    const tw_type *type = begin_value(builder, name);
    if (!type)
        return;
    const tw_type *owner = type->owner[TW_MAP];
    const tw_type *any = is_undeclared(type, TW_MAP) ? builder->schema->any : NULL;
    if (owner && owner->kind == TW_KIND_DICT)
        open_map(builder, owner->members[0].type, owner->members[1].type);
    else
        open_map(builder, any, any);
}

/* Whether the name is sound and is no struct's. The objects of a list mostly have one class. */
static bool is_alien(tw_builder *b, const char *class_name, tw_span name)
{
    if (name.size > 0 && strcmp(class_name, b->alien) == 0)
        return true;
    if (name.size >= sizeof b->alien || !tw_is_utf8(name) || tw_schema_record(b->schema, name))
        return false;
    memcpy(b->alien, class_name, name.size + 1);
    return true;
}

void tw_begin_object(tw_builder *builder, const char *name, const char *class_name)
{
    const tw_type *type = begin_value(builder, name);
    if (!type)
        return;
    const tw_span title = tw_span_of(class_name);
    bool fits = type->kind == TW_KIND_ANY && is_alien(builder, class_name, title);
    tw_write_object(&builder->draft, title);
    open_map(builder, type, fits ? type : NULL);
}

/* The levels that the builder opened itself. */
static size_t own_levels(const tw_builder *b)
{
    return b->record ? FIELD_DEPTH : 1;
}

void tw_end(tw_builder *builder)
{
    uint32_t count;
    if (!tw_builder_is_sound(builder))
        return;
    if (builder->depth == own_levels(builder)) {
        (void)MISUSE(builder, "tw_end was called with nothing open");
    } else if (count_level(builder, &count)) {
        const tw_level *level = builder->level--;
        builder->depth--;
        if (count < 16)
            (void)tw_pack_length(builder->draft.start + level->head, level->family, count);
        else
            widen_head(&builder->draft, level, count);
    }
}

/* Scalars and buffers */

void tw_put_none(tw_builder *builder, const char *name)
{
    if (begin_scalar(builder, name, TW_NIL))
        tw_write_nil(&builder->draft);
}

void tw_put_bool(tw_builder *builder, const char *name, bool value)
{
    if (begin_scalar(builder, name, TW_BOOL))
        tw_write_bool(&builder->draft, value);
}

void tw_put_int(tw_builder *builder, const char *name, int64_t value)
{
    if (begin_scalar(builder, name, TW_INT))
        tw_write_int(&builder->draft, value);
}

void tw_put_uint(tw_builder *builder, const char *name, uint64_t value)
{
    if (begin_scalar(builder, name, TW_INT))
        tw_write_uint(&builder->draft, value);
}

void tw_put_float(tw_builder *builder, const char *name, double value)
{
    if (begin_scalar(builder, name, TW_FLOAT))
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
    const tw_type *type = begin_value(builder, name);
    if (type)
        write_text(builder, type, tw_span_of_text(value));
}

void tw_put_bytes(tw_builder *builder, const char *name, const void *data, size_t size)
{
    if (begin_scalar(builder, name, TW_BIN))
        tw_write_bin(&builder->draft, (tw_span){data, size});
}

void tw_put_tokens(tw_builder *builder, const char *name, tw_tokens value)
{
    const tw_type *type = begin_value(builder, name);
    if (!type)
        return;
    if (is_at_field(builder) && builder->fits && tw_owns_arrays(type, TW_KIND_ARRAY)) {
        tw_write_tokens(&builder->draft, value);
        return;
    }
    builder->fits = false;
    tw_write_token_array(&builder->draft, TW_DIALECT_FORM, value.data, value.count);
}

void tw_put_tensor(tw_builder *builder, const char *name, const tw_tensor *value)
{
    if (!begin_unfit(builder, name))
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
    if (begin_unfit(builder, name))
        tw_convert_value(builder->schema, TW_CONVERT_DRAFT, builder->schema->any, value,
                         &builder->draft);
}

void tw_put_all(tw_builder *builder, tw_value value)
{
    if (!tw_builder_is_sound(builder))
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
    if (!schema)
        return NULL;
    const tw_type *record = type ? tw_schema_find(schema, type) : NULL;
    tw_builder *b = calloc(1, sizeof *b + (record ? record->count : 0) * sizeof *b->places);
    if (!b)
        return NULL;
    b->schema = schema;
    b->record = record;
    b->field = SIZE_MAX;
    b->draft = tw_writer_on_heap(schema->limits.max_frame, &b->error);
    tw_write_header(&b->draft, 0, 1);
    if (type && !record)
        (void)tw_schema_require(schema, tw_span_of(type), &b->error);
    if (push_level(b, TW_ARRAY, NULL, NULL) && record && begin_value(b, NULL) &&
        push_level(b, TW_MAP, NULL, NULL))
        tw_write_length(&b->draft, TW_MAP, UINT32_MAX); /* the widest head: places must not move */
    b->all_fit = true;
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

static tw_message *finish(tw_builder *b)
{
    uint32_t count;
    if (b->depth > own_levels(b))
        (void)MISUSE(b, "a container was not closed with tw_end");
    if (tw_builder_is_sound(b) && b->levels[0].count == 0)
        (void)MISUSE(b, "no value was put");
    if (!tw_builder_is_sound(b) || !count_level(b, &count))
        return NULL;
    if (!b->record)
        return tw_finish_draft(b->schema, NULL, &b->draft);
    end_field(b);
    (void)tw_pack_head(b->draft.start + b->level->head, TW_MP_MAP32, sizeof count, count);
    return tw_builder_assemble(b);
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
