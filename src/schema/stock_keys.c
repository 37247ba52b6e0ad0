/* These types stay out of the table, where every cycle must pass through a record. */
#include "schema/stock_keys.h"

static tw_type *copy_of(tw_schema *schema, const tw_type *type)
{
    tw_type *copy = tw_arena_alloc(&schema->table.arena, 1, sizeof *copy);
    tw_member *members = tw_arena_alloc(&schema->table.arena, type->count + 1, sizeof *members);
    if (!copy || !members)
        return NULL;
    *copy = *type;
    copy->members = members;
    return copy;
}

static const tw_type *as_key(tw_schema *schema, const tw_type *type)
{
    if (type->kind == TW_KIND_ANY)
        return schema->stock_key;
    const tw_type *owner = type->owner[TW_ARRAY];
    if (!owner || (owner->kind != TW_KIND_TUPLE && owner->kind != TW_KIND_FIXED_TUPLE))
        return type;
    tw_type *key = copy_of(schema, type);
    for (size_t i = 0; key && i < type->count; i++) {
        const tw_type *member = type->members[i].type;
        key->members[i].type = as_key(schema, member);
        if (!key->members[i].type)
            return NULL;
        if (member == owner) /* of a union */
            key->owner[TW_ARRAY] = key->members[i].type;
    }
    if (key && type == owner)
        key->owner[TW_ARRAY] = key;
    return key;
}

bool tw_add_stock_keys(tw_schema *schema)
{
    tw_type *key = copy_of(schema, schema->any);
    tw_type *tuple = copy_of(schema, &(tw_type){.kind = TW_KIND_TUPLE, .count = 1});
    if (!key || !tuple)
        return false;
    tuple->members[0].type = schema->stock_key = key;
    key->owner[TW_ARRAY] = tuple;

    for (tw_type *type = schema->table.newest; type; type = type->next) {
        if (type->kind != TW_KIND_SET && type->kind != TW_KIND_FROZENSET &&
            type->kind != TW_KIND_DICT)
            continue;
        type->stock_keys = as_key(schema, type->members[0].type);
        if (!type->stock_keys)
            return false;
    }
    return true;
}
