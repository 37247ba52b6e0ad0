#include "schema/type.h"

const char *tw_kind_name(tw_kind kind)
{
    static const char *const names[TW_KIND_COUNT] = {
        "nil",    "bool",      "int",    "float",       "str",     "bytes", "any",     "list",
        "set",    "frozenset", "tuple",  "fixed_tuple", "dict",    "union", "literal", "enum",
        "record", "array",     "tensor", "ndarray",     "wrapped", "class", "checked", "contents"};
    return names[kind];
}

tw_type *tw_types_add(tw_types *types, tw_kind kind, size_t count)
{
    tw_type *type = tw_arena_alloc(&types->arena, 1, sizeof *type);
    tw_member *members = tw_arena_alloc(&types->arena, count, sizeof *members);
    if (!type || !members)
        return NULL;
    type->kind = kind;
    type->count = count;
    type->members = members;
    type->name = type->tag = type->tag_field = tw_span_of("");
    type->index = types->count++;
    type->next = types->newest;
    types->newest = type;
    return type;
}

bool tw_types_name(tw_types *types, tw_span text, tw_span *name)
{
    *name = (tw_span){(const uint8_t *)tw_arena_copy(&types->arena, text), text.size};
    return name->data != NULL;
}

const tw_type *tw_types_find(const tw_types *types, tw_kind kind, tw_span name)
{
    const tw_type *found = NULL;
    for (const tw_type *type = types->newest_sealed; type; type = type->next) {
        if (type->kind != kind || !tw_span_equal(type->name, name))
            continue;
        if (found)
            return NULL;
        found = type;
    }
    return found;
}

void tw_types_reset(tw_types *types)
{
    tw_arena_reset(&types->arena);
    *types = (tw_types){0};
}

bool tw_has_option(const tw_type *type, tw_kind kind)
{
    for (size_t i = 0; i < tw_option_count(type); i++) {
        if (tw_option(type, i)->kind == kind)
            return true;
    }
    return false;
}

size_t tw_field_index(const tw_type *record, tw_span name, size_t guess)
{
    for (size_t n = 0, i = guess; n < record->count; n++, i++) {
        if (i >= record->count)
            i = 0;
        if (tw_span_equal(record->members[i].name, name))
            return i;
    }
    return record->count;
}

const tw_type *tw_union_find_tag(const tw_type *type, tw_span tag)
{
    for (size_t i = 0; i < type->count; i++) {
        const tw_type *member = type->members[i].type;
        if (tw_is_tagged_array(member) && tw_span_equal(member->tag, tag))
            return member;
    }
    return NULL;
}
