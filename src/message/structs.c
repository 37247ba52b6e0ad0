#include "message/structs.h"

#include "base/stack.h"
#include "message/builder.h"
#include "message/view.h"

/* Reading */

static bool read_struct(const tw_layout *layout, tw_value value, void *out);

static const void *read_nested(const tw_layout *layout, tw_value value)
{
    if (!tw_check_stack(&value.message->error))
        return NULL;
    void *nested = tw_arena_alloc(&value.message->arena, 1, layout->size);
    if (!nested)
        tw_value_fail(value, TW_ERR_MEMORY, "out of memory");
    return nested && read_struct(layout, value, nested) ? nested : NULL;
}

static void read_slot(const tw_slot *slot, tw_value value, void *member)
{
    /* A tw_value is not looked at, so a wrapped field stays shut. */
    if (slot->kind == TW_SLOT_VALUE) {
        *(tw_value *)member = value;
        return;
    }
    if (!tw_is_set(value)) {
        if (slot->kind != TW_SLOT_STRUCT)
            *(tw_presence *)member = TW_NONE; /* it opens each of the others */
        return;
    }
    if (slot->kind == TW_SLOT_BOOL)
        *(tw_opt_bool *)member = tw_bool(tw_as_bool(value));
    else if (slot->kind == TW_SLOT_INT)
        *(tw_opt_int *)member = tw_int(tw_as_int(value));
    else if (slot->kind == TW_SLOT_FLOAT)
        *(tw_opt_float *)member = tw_float(tw_as_float(value));
    else if (slot->kind == TW_SLOT_STR)
        *(tw_opt_str *)member = (tw_opt_str){TW_SET, tw_as_str(value)};
    else if (slot->kind == TW_SLOT_TOKENS)
        *(tw_opt_tokens *)member = (tw_opt_tokens){TW_SET, tw_as_tokens(value)};
    else
        *(const void **)member = read_nested(slot->layout(), value);
}

size_t tw_find_slot(const tw_layout *layout, const char *name, size_t guess)
{
    for (size_t n = 0; n < layout->count; n++) {
        size_t i = (guess + n) % layout->count;
        if (strcmp(layout->slots[i].name, name) == 0)
            return i;
    }
    return layout->count;
}

static bool read_struct(const tw_layout *layout, tw_value value, void *out)
{
    tw_view view = tw_look(value);
    tw_span title = tw_view_title(&view);
    bool has_fields = view.kind == TW_VALUE_STRUCT || view.kind == TW_VALUE_OBJECT;
    if (!has_fields || !tw_span_is(tw_short_name(title), layout->name))
        return tw_value_fail(value, TW_ERR_TYPE, "expected %s, got %.*s", layout->name,
                             TW_SHOW(title));

    for (const tw_slot *slot = layout->slots; slot < layout->slots + layout->count; slot++) {
        if (slot->kind == TW_SLOT_VALUE)
            read_slot(slot, tw_missing_field(value.message, slot->name),
                      (char *)out + slot->offset);
    }
    /* What is a struct in one release can be a pickled object in another. */
    for (size_t i = 0; view.kind == TW_VALUE_OBJECT && i < layout->count; i++) {
        const tw_slot *slot = &layout->slots[i];
        tw_value attribute = tw_find(value, slot->name);
        if (attribute.at)
            read_slot(slot, attribute, (char *)out + slot->offset);
    }
    size_t guess = 0;
    for (tw_cursor c = view.kind == TW_VALUE_STRUCT ? tw_view_items(&view) : (tw_cursor){0};
         tw_next(&c);) {
        size_t i = tw_find_slot(layout, c.field->name, guess);
        if (i < layout->count) {
            read_slot(&layout->slots[i], c.value, (char *)out + layout->slots[i].offset);
            guess = i + 1;
        }
    }
    return true;
}

bool tw_struct_read(const tw_layout *layout, tw_value value, void *out)
{
    memset(out, 0, layout->size);
    return read_struct(layout, value, out) && value.message->error.status == TW_OK;
}

/* Building */

/* A list that is borrowed from the caller has no message, and one of these as its type. */
static const tw_type borrowed_ints, borrowed_strs;

static tw_value borrow(const tw_type *type, const void *values, size_t size)
{
    const uint8_t *at = size > 0 ? values : (const void *)type; /* NULL would mean unset */
    return (tw_value){.type = type, .at = at, .end = at + size};
}

tw_value tw_int_list(const int64_t *values, size_t count)
{
    return borrow(&borrowed_ints, values, count * sizeof *values);
}

tw_value tw_str_list(const char *const *values, size_t count)
{
    return borrow(&borrowed_strs, (const void *)values, count * sizeof *values);
}

static void put_value(tw_builder *b, const char *name, tw_value value)
{
    const void *first = value.at, *end = value.end;
    if (value.type == &borrowed_ints) {
        tw_put_ints(b, name, first, (size_t)(value.end - value.at) / sizeof(int64_t));
    } else if (value.type == &borrowed_strs) {
        tw_begin_list(b, name);
        for (const char *const *text = first; text != end; text++)
            tw_put_str(b, NULL, *text);
        tw_end(b);
    } else {
        tw_put_value(b, name, value);
    }
}

static void put_set(tw_builder *b, const tw_slot *slot, const void *member)
{
    const char *name = slot->name;
    if (slot->kind == TW_SLOT_VALUE) {
        put_value(b, name, *(const tw_value *)member);
    } else if (slot->kind == TW_SLOT_BOOL) {
        tw_put_bool(b, name, ((const tw_opt_bool *)member)->value);
    } else if (slot->kind == TW_SLOT_INT) {
        tw_put_int(b, name, ((const tw_opt_int *)member)->value);
    } else if (slot->kind == TW_SLOT_FLOAT) {
        tw_put_float(b, name, ((const tw_opt_float *)member)->value);
    } else if (slot->kind == TW_SLOT_STR) {
        tw_put_text(b, name, ((const tw_opt_str *)member)->value);
    } else if (slot->kind == TW_SLOT_TOKENS) {
        tw_put_tokens(b, name, ((const tw_opt_tokens *)member)->value);
    } else if (tw_check_stack_at(b->depth, &b->error)) {
        tw_begin_dict(b, name);
        tw_struct_put(slot->layout(), b, *(const void *const *)member);
        tw_end(b);
    }
}

/* Puts None first, so that whatever is put later takes its place. */
static void put_required_nones(tw_builder *b, const tw_type *record)
{
    for (size_t i = 0; i < record->count; i++) {
        const tw_field *field = tw_type_field(record, i);
        if (field->required && record->members[i].type->plain & TW_BIT(TW_NIL))
            tw_put_none(b, field->name);
    }
}

void tw_struct_put(const tw_layout *layout, tw_builder *builder, const void *in)
{
    if (!tw_builder_is_sound(builder))
        return;
    const tw_type *record = tw_schema_find(builder->schema, layout->name);
    if (record)
        put_required_nones(builder, record);
    for (size_t i = 0; i < layout->count; i++) {
        const tw_slot *slot = &layout->slots[i];
        const void *member = (const char *)in + slot->offset;
        tw_presence presence = tw_presence_of(slot->kind, member);
        if (presence == TW_SET)
            put_set(builder, slot, member);
        else if (presence == TW_NONE)
            tw_put_none(builder, slot->name);
    }
}

tw_message *tw_struct_build(const tw_layout *layout, const tw_schema *schema, const void *in,
                            tw_error *error)
{
    tw_builder *builder = tw_builder_new(schema, layout->name);
    tw_struct_put(layout, builder, in);
    return tw_builder_finish(builder, error);
}
