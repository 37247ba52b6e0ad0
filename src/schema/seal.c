/* Checks new types, and works out what each value will ask of them. */
#include "schema/fingerprint.h"

#define ANY_COUNT SIZE_MAX

enum {
    /* Types nested in one annotation. It bounds the recursion of whoever walks a table. */
    MAX_NESTING = 64,
};

static const struct {
    size_t count;      /* of members */
    unsigned families; /* in which its values are written; records and enums vary */
} kinds[TW_KIND_COUNT] = {
    [TW_KIND_NIL] = {0, TW_BIT(TW_NIL)},
    [TW_KIND_BOOL] = {0, TW_BIT(TW_BOOL)},
    [TW_KIND_INT] = {0, TW_BIT(TW_INT)},
    [TW_KIND_FLOAT] = {0, TW_BIT(TW_FLOAT)},
    [TW_KIND_STR] = {0, TW_BIT(TW_STR)},
    [TW_KIND_BYTES] = {0, TW_BIT(TW_BIN)},
    [TW_KIND_ANY] = {0, 0},
    [TW_KIND_LIST] = {1, TW_BIT(TW_ARRAY)},
    [TW_KIND_SET] = {1, TW_BIT(TW_ARRAY)},
    [TW_KIND_FROZENSET] = {1, TW_BIT(TW_ARRAY)},
    [TW_KIND_TUPLE] = {1, TW_BIT(TW_ARRAY)},
    [TW_KIND_FIXED_TUPLE] = {ANY_COUNT, TW_BIT(TW_ARRAY)},
    [TW_KIND_DICT] = {2, TW_BIT(TW_MAP)},
    [TW_KIND_UNION] = {ANY_COUNT, 0},
    [TW_KIND_LITERAL] = {ANY_COUNT, 0},
    [TW_KIND_ENUM] = {ANY_COUNT, 0},
    [TW_KIND_RECORD] = {ANY_COUNT, 0},
    [TW_KIND_ARRAY] = {0, TW_BIT(TW_ARRAY)},
    [TW_KIND_TENSOR] = {0, TW_BIT(TW_ARRAY)},
    [TW_KIND_NDARRAY] = {0, TW_BIT(TW_ARRAY)},
    [TW_KIND_WRAPPED] = {0, TW_BIT(TW_ARRAY)},
    [TW_KIND_CLASS] = {0, 0},
    [TW_KIND_CHECKED] = {2, 0},
    [TW_KIND_CONTENTS] = {ANY_COUNT, 0},
};

static bool check_members(const tw_type *type, unsigned nesting, tw_error *error)
{
    const char *kind = tw_kind_name(type->kind);
    if (nesting > MAX_NESTING)
        return TW_FAIL(error, TW_ERR_LIMIT, 0,
                       "types nest more than %d deep without passing through a record",
                       MAX_NESTING);
    if (kinds[type->kind].count != ANY_COUNT && kinds[type->kind].count != type->count)
        return TW_FAIL(error, TW_ERR_MALFORMED, 0, "a %s type cannot have %zu members", kind,
                       type->count);

    for (size_t i = 0; i < type->count; i++) {
        const tw_type *member = type->members[i].type;
        if (!member)
            return TW_FAIL(error, TW_ERR_MALFORMED, 0, "a %s type lacks member %zu", kind, i);
        if ((type->kind == TW_KIND_UNION && member->kind == TW_KIND_UNION) ||
            (type->kind == TW_KIND_LITERAL && member->kind > TW_KIND_BYTES) ||
            (type->kind == TW_KIND_ENUM && member->kind != TW_KIND_INT &&
             member->kind != TW_KIND_STR))
            return TW_FAIL(error, TW_ERR_MALFORMED, 0, "a %s type cannot have a %s member", kind,
                           tw_kind_name(member->kind));
        if (type->kind == TW_KIND_CHECKED && i > 0 && member == tw_wire_type(type))
            continue;
        bool may_recur = member->kind == TW_KIND_RECORD || member->kind == TW_KIND_CONTENTS;
        if (!may_recur && !check_members(member, nesting + 1, error))
            return false;
    }
    return true;
}

static unsigned families_of(const tw_type *type)
{
    if (type->kind == TW_KIND_RECORD)
        return TW_BIT(type->as_map ? TW_MAP : TW_ARRAY);
    unsigned families = kinds[type->kind].families;
    for (size_t i = 0; type->kind == TW_KIND_ENUM && i < type->count; i++)
        families |= kinds[type->members[i].type->kind].families;
    return families;
}

/* Where several members could have written a family and no tag says which, none owns it: their
 * values then describe themselves. So the order of the members never matters. */
static const tw_type *union_owner(const tw_type *type, tw_family family)
{
    const tw_type *owner = NULL;
    size_t claims = 0, tagged = 0;
    for (size_t i = 0; i < type->count; i++) {
        const tw_type *member = type->members[i].type;
        if (families_of(member) & TW_BIT(family)) {
            owner = member;
            claims++;
            tagged += tw_is_tagged_array(member) && tw_union_find_tag(type, member->tag) == member;
        }
    }
    if (claims <= 1)
        return owner;
    return tagged == claims ? type : NULL;
}

static bool accepts_anything(const tw_type *type)
{
    return type->kind == TW_KIND_ANY || type->kind == TW_KIND_WRAPPED;
}

static void assign_owners(tw_type *type)
{
    type->open = accepts_anything(type);
    for (size_t i = 0; type->kind == TW_KIND_UNION && i < type->count; i++)
        type->open |= accepts_anything(type->members[i].type);

    for (tw_family family = TW_NIL; family <= TW_EXT; family++) {
        const tw_type *owner = families_of(type) & TW_BIT(family) ? type : NULL;
        if (type->kind == TW_KIND_UNION)
            owner = union_owner(type, family);
        type->owner[family] = owner;
        if (family <= TW_BIN && (owner ? owner->kind != TW_KIND_ENUM : type->kind == TW_KIND_ANY))
            type->plain |= TW_BIT(family);
    }
}

bool tw_types_seal(tw_types *types, tw_error *error)
{
    for (const tw_type *type = types->newest; type != types->newest_sealed; type = type->next) {
        if (!check_members(type, 0, error))
            return false;
    }
    for (tw_type *type = types->newest; type != types->newest_sealed; type = type->next) {
        assign_owners(type);
        bool lacks_fingerprint = type->kind == TW_KIND_RECORD && !type->fingerprint;
        if (lacks_fingerprint && !tw_fingerprint(types, type, &type->fingerprint))
            return TW_FAIL(error, TW_ERR_MEMORY, 0, "no memory for a type table");
    }
    types->newest_sealed = types->newest;
    return true;
}
