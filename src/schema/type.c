#include "schema/type.h"

const char *tw_kind_name(tw_kind kind)
{
    static const char *const names[TW_KIND_COUNT] = {
        "nil",    "bool",      "int",    "float",       "str",     "bytes", "any",     "list",
        "set",    "frozenset", "tuple",  "fixed_tuple", "dict",    "union", "literal", "enum",
        "record", "array",     "tensor", "ndarray",     "wrapped", "class"};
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
    type->next = types->unsealed;
    types->unsealed = type;
    return type;
}

bool tw_types_name(tw_types *types, tw_span text, tw_span *name)
{
    *name = (tw_span){(const uint8_t *)tw_arena_copy(&types->arena, text), text.size};
    return name->data != NULL;
}

void tw_types_reset(tw_types *types)
{
    tw_arena_reset(&types->arena);
    *types = (tw_types){0};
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
