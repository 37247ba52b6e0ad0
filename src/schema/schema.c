#include "schema/schema.h"

#include <stdlib.h>

#include "wire/datetime.h"

void tw_schema_free(tw_schema *schema)
{
    if (!schema)
        return;
    for (size_t i = 0; schema->mappings && i < TW_MAPPINGS_KEPT; i++)
        tw_mapping_free(schema->mappings[i]);
    for (const tw_type *type = schema->table.newest; type; type = type->next) {
        if (type->user)
            free(tw_detail_of(type)->entry);
    }
    tw_types_reset(&schema->table);
    free(schema);
}

const char *tw_schema_name(const tw_schema *schema)
{
    return schema->name;
}

void tw_schema_set_limits(tw_schema *schema, tw_limits limits)
{
    if (limits.max_frame > SIZE_MAX / 2) /* so that sums of sizes cannot wrap */
        limits.max_frame = SIZE_MAX / 2;
    if (schema)
        schema->limits = limits;
}

/* Finding types */

tw_span tw_short_name(tw_span qualified)
{
    size_t start = qualified.size;
    while (start > 0 && qualified.data[start - 1] != '.')
        start--;
    return (tw_span){qualified.data + start, qualified.size - start};
}

tw_span tw_wire_name(const tw_type *record)
{
    if (!tw_detail_of(record)->is_message)
        return tw_detail_of(record)->qualified;
    return record->tag.size ? record->tag : record->name;
}

const tw_type *tw_schema_record(const tw_schema *schema, tw_span name)
{
    const tw_type *found = NULL;
    for (size_t i = 0; i < schema->record_count; i++) {
        const tw_type *record = schema->records[i];
        if (tw_span_equal(tw_wire_name(record), name) ||
            tw_span_equal(tw_detail_of(record)->qualified, name))
            return record;
        if (!found && tw_span_equal(record->name, name))
            found = record;
    }
    return found;
}

const tw_type *tw_schema_require(const tw_schema *schema, tw_span name, tw_error *error)
{
    const tw_type *record = tw_schema_record(schema, name);
    if (!record)
        tw_error_set(error, TW_ERR_SCHEMA, 0, "schema %s has no type \"%.*s\"", schema->name,
                     TW_SHOW(name));
    return record;
}

static const tw_type *find_qualified(const tw_type *const *types, size_t count, tw_span qualified)
{
    for (size_t i = 0; i < count; i++) {
        if (tw_span_equal(tw_detail_of(types[i])->qualified, qualified))
            return types[i];
    }
    return NULL;
}

const tw_type *tw_schema_enum(const tw_schema *schema, tw_span qualified)
{
    return find_qualified(schema->enums, schema->enum_count, qualified);
}

const tw_type *tw_schema_named(const tw_schema *schema, tw_span name)
{
    const tw_type *type = tw_schema_record(schema, name);
    if (!type)
        type = tw_schema_enum(schema, name);
    return type ? type : find_qualified(schema->tuples, schema->tuple_count, name);
}

const tw_type *tw_schema_type(const tw_schema *schema, size_t index)
{
    return index < schema->record_count ? schema->records[index] : NULL;
}

const tw_type *tw_schema_find(const tw_schema *schema, const char *name)
{
    return tw_schema_record(schema, tw_span_of(name));
}

/* Records */

const char *tw_type_name(const tw_type *type)
{
    return (const char *)type->name.data;
}

bool tw_type_is_message(const tw_type *type)
{
    return tw_detail_of(type)->is_message;
}

uint64_t tw_type_fingerprint(const tw_type *type)
{
    return type->fingerprint;
}

const tw_field *tw_type_field(const tw_type *type, size_t index)
{
    return index < type->count ? &tw_detail_of(type)->fields[index].info : NULL;
}

const tw_field *tw_type_find(const tw_type *type, const char *name)
{
    return tw_type_field(type, tw_field_index(type, tw_span_of(name), 0));
}

/* Unions, enums and literals */

const tw_type *tw_sole_option(const tw_type *type, tw_kind kind)
{
    const tw_type *found = NULL;
    for (size_t i = 0; i < tw_option_count(type); i++) {
        if (tw_option(type, i)->kind != kind)
            continue;
        if (found)
            return NULL;
        found = tw_option(type, i);
    }
    return found;
}

const tw_type *tw_named_option(const tw_type *type, tw_span name)
{
    for (size_t i = 0; i < tw_option_count(type); i++) {
        const tw_type *option = tw_option(type, i);
        bool named = option->kind == TW_KIND_RECORD || option->kind == TW_KIND_ENUM;
        if (named && tw_span_equal(option->name, tw_short_name(name)))
            return option;
    }
    return NULL;
}

static bool same_scalar(const tw_token *a, const tw_token *b)
{
    if (a->family != b->family)
        return false;
    /* clang-format off */
    switch (a->family) {
    case TW_NIL:  return true;
    case TW_BOOL: return a->boolean == b->boolean;
    case TW_INT:  return a->negative == b->negative && a->u == b->u;
    case TW_STR:
    case TW_BIN:  return tw_span_equal(a->bytes, b->bytes);
    default:      return false;
    }
    /* clang-format on */
}

bool tw_is_choice(const tw_type *type, const tw_token *token)
{
    for (size_t i = 0; i < type->choice_count; i++) {
        if (same_scalar(&type->choices[i].value, token))
            return true;
    }
    return type->is_flag && token->family == TW_INT; /* a combination */
}

bool tw_has_pickled_values(const tw_schema *schema)
{
    bool found = schema->handle_class.size > 0;
    for (size_t i = 0; !found && i < schema->record_count; i++)
        found = tw_detail_of(schema->records[i])->pickles_objects;
    return found;
}

bool tw_has_class(const tw_type *type, const char *names)
{
    for (size_t i = 0; i < tw_option_count(type); i++) {
        if (tw_option(type, i)->kind == TW_KIND_CLASS &&
            tw_span_among(tw_option(type, i)->name, names))
            return true;
    }
    return false;
}

bool tw_declares_extension(const tw_type *type, const tw_token *ext)
{
    if (!tw_has_class(type, "Ext"))
        return false;
    if (tw_is_buffer_ext(ext))
        return !tw_has_option(type, tw_kind_of_buffer((tw_buffer_kind)ext->ext_type));
    return ext->ext_type != TW_EXT_TIMESTAMP || !tw_has_class(type, "datetime");
}

bool tw_admits_unowned(const tw_type *type, const tw_token *token)
{
    if (type->open || (token->family == TW_INT && type->owner[TW_FLOAT]))
        return true;
    for (size_t i = 0; i < tw_option_count(type); i++) {
        const tw_type *option = tw_option(type, i);
        bool has_choices = option->kind == TW_KIND_LITERAL || option->kind == TW_KIND_ENUM;
        if (has_choices ? tw_is_choice(option, token) : option->owner[token->family] != NULL)
            return true;
    }
    /* Plain values are instances of these. */
    return tw_has_class(type,
                        "object Hashable Number Complex Real Rational Integral Sized Container "
                        "Iterable Reversible Collection");
}

bool tw_admits_plain(const tw_type *type, const tw_token *token)
{
    for (size_t i = 0; i < tw_option_count(type); i++) {
        const tw_type *option = tw_option(type, i);
        if (option->kind != TW_KIND_ENUM && tw_admits_unowned(option, token))
            return true;
    }
    return false;
}
