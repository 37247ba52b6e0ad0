#include "schema/mapping.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/stack.h"
#include "schema/layout.h"

#define DIFFER(error, ...) TW_FAIL(error, TW_ERR_SCHEMA, 0, "the layouts differ: " __VA_ARGS__)

enum {
    MAX_DEPTH = 256, /* of classes within classes */
};

/* Fields and members */

static int compare_values(const tw_token *a, const tw_token *b)
{
    if (a->family != b->family)
        return a->family < b->family ? -1 : 1;
    if (a->family == TW_INT && a->negative != b->negative)
        return a->negative ? -1 : 1;
    if (a->family == TW_INT)
        return (a->u > b->u) - (a->u < b->u);
    if (a->bytes.size != b->bytes.size)
        return a->bytes.size < b->bytes.size ? -1 : 1;
    return a->bytes.size ? memcmp(a->bytes.data, b->bytes.data, a->bytes.size) : 0;
}

static int by_value(const void *a, const void *b)
{
    return compare_values(&((const tw_counterpart *)a)->choice->value,
                          &((const tw_counterpart *)b)->choice->value);
}

/* Among the aliases of one value, the first that we know leads. */
static int by_value_and_rank(const void *a, const void *b)
{
    const tw_counterpart *left = a, *right = b;
    int order = by_value(a, b);
    if (order == 0)
        order = (left->index == TW_UNMATCHED) - (right->index == TW_UNMATCHED);
    return order ? order : (left->choice > right->choice) - (left->choice < right->choice);
}

static size_t choice_index(const tw_type *type, const char *name, size_t guess)
{
    for (size_t n = 0; n < type->choice_count; n++) {
        size_t i = (guess + n) % type->choice_count;
        if (strcmp(type->choices[i].name, name) == 0)
            return i;
    }
    return TW_UNMATCHED;
}

bool tw_is_same_choice(const tw_choice *a, const tw_choice *b)
{
    /* A schema file need not spell a value that is no scalar. */
    if (a->value.family == TW_EXT && b->value.family == TW_EXT &&
        (a->value.bytes.size == 0 || b->value.bytes.size == 0))
        return true;
    return compare_values(&a->value, &b->value) == 0;
}

static void match_members(tw_match *m)
{
    const tw_type *theirs = m->theirs, *ours = m->ours;
    m->same = theirs->choice_count == ours->choice_count && theirs->is_flag == ours->is_flag;
    for (size_t i = 0; i < theirs->choice_count; i++) {
        const tw_choice *choice = &theirs->choices[i];
        const size_t index = choice_index(ours, choice->name, i);
        m->counterparts[i] = (tw_counterpart){index, .choice = choice};
        if (index != TW_UNMATCHED)
            m->sources[index] = i;
        m->same &= index != TW_UNMATCHED && tw_is_same_choice(choice, &ours->choices[index]);
    }
    qsort(m->counterparts, theirs->choice_count, sizeof *m->counterparts, by_value_and_rank);
    for (size_t i = 1; i < theirs->choice_count; i++) {
        if (by_value(&m->counterparts[i - 1], &m->counterparts[i]) == 0)
            m->counterparts[i] = m->counterparts[i - 1];
    }
}

static void match_fields(tw_match *m)
{
    const tw_type *theirs = m->theirs, *ours = m->ours;
    for (size_t i = 0; i < theirs->count; i++) {
        const tw_member *field = &theirs->members[i];
        size_t index = tw_field_index(ours, field->name, i);
        if (index == ours->count || m->sources[index] != TW_UNMATCHED)
            index = TW_UNMATCHED;
        m->counterparts[i] = (tw_counterpart){index, field->type, NULL};
        if (index != TW_UNMATCHED)
            m->sources[index] = i;
        else if (ours->forbids_unknown && !m->forbidden)
            m->forbidden = field;
    }
    for (size_t i = 0; i < ours->count && !m->missing; i++) {
        if (m->sources[i] == TW_UNMATCHED && !ours->members[i].optional)
            m->missing = &ours->members[i];
    }
}

bool tw_match_names(tw_match *match, const tw_type *theirs, const tw_type *ours, tw_arena *arena)
{
    const bool is_enum = theirs->kind == TW_KIND_ENUM;
    const size_t their_count = is_enum ? theirs->choice_count : theirs->count;
    const size_t our_count = is_enum ? ours->choice_count : ours->count;
    *match = (tw_match){theirs, ours,
                        .counterparts = tw_arena_alloc(arena, their_count, sizeof(tw_counterpart)),
                        .sources = tw_arena_alloc(arena, our_count, sizeof(size_t))};
    if (!match->counterparts || !match->sources)
        return false;
    for (size_t i = 0; i < our_count; i++)
        match->sources[i] = TW_UNMATCHED;
    (is_enum ? match_members : match_fields)(match);
    return true;
}

bool tw_check_match(const tw_match *match, tw_error *error)
{
    const tw_span name = match->theirs->name;
    if (!match->ours)
        return DIFFER(error, "the sender has a %.*s here, and we have no such class",
                      TW_SHOW(name));
    if (match->missing)
        return DIFFER(error, "the sender's %.*s lacks the required field '%s'", TW_SHOW(name),
                      match->missing->name.data);
    if (match->forbidden)
        return DIFFER(error, "our %s forbids the unknown field '%.*s'", match->ours->name.data,
                      TW_SHOW(match->forbidden->name));
    return true;
}

bool tw_check_positions(const tw_match *match, tw_error *error)
{
    if (!tw_check_match(match, error))
        return false;
    const tw_type *theirs = match->theirs, *ours = match->ours;
    for (size_t i = 0; i < theirs->count && i < ours->count; i++) {
        if (match->sources[i] != i)
            return DIFFER(error,
                          "the state of a %s has no names, and the sender's class has '%.*s' where "
                          "ours has '%s'",
                          ours->name.data, TW_SHOW(theirs->members[i].name),
                          ours->members[i].name.data);
    }
    return true;
}

static const tw_counterpart *find_value(const tw_match *m, const tw_token *value)
{
    for (size_t low = 0, high = m->theirs->choice_count; low < high;) {
        const size_t middle = (low + high) / 2;
        const int order = compare_values(value, &m->counterparts[middle].choice->value);
        if (order == 0)
            return &m->counterparts[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

static bool map_named(const tw_match *m, const tw_counterpart *found, tw_choice *ours,
                      tw_error *error)
{
    if (found->index == TW_UNMATCHED)
        return DIFFER(error, "our %s has no member '%.100s'", m->ours->name.data,
                      found->choice->name);
    *ours = m->ours->choices[found->index];
    return true;
}

static bool is_bits(const tw_token *value)
{
    return value->family == TW_INT && !value->negative;
}

static bool names_bit(const tw_type *flag, uint64_t bit)
{
    for (size_t i = 0; i < flag->choice_count; i++) {
        if (is_bits(&flag->choices[i].value) && flag->choices[i].value.u & bit)
            return true;
    }
    return false;
}

/* Bit by bit, since a name for several bits may stand for others here. Only if some bit has no name
 * of its own does the name of the whole decide. */
static bool map_flags(const tw_match *m, const tw_token *value, tw_choice *ours, tw_error *error)
{
    uint64_t bits = 0;
    for (uint64_t left = value->u; left; left &= left - 1) {
        tw_choice bit = {.value = {TW_INT, .u = left & -left}};
        const tw_counterpart *found = find_value(m, &bit.value);
        const tw_counterpart *whole = found ? NULL : find_value(m, value);
        if (whole)
            return map_named(m, whole, ours, error);
        if (found && !map_named(m, found, &bit, error))
            return false;
        if (!is_bits(&bit.value) || (!found && names_bit(m->ours, bit.value.u)))
            return DIFFER(error, "our %s has no place for the sender's bit %#" PRIx64,
                          m->ours->name.data, left & -left);
        bits |= bit.value.u;
    }
    *ours = (tw_choice){.value = {TW_INT, .u = bits}};
    return true;
}

bool tw_map_member(const tw_match *match, const tw_token *value, tw_choice *ours, tw_error *error)
{
    if (!match->ours)
        return tw_check_match(match, error);
    if (match->theirs->is_flag && match->ours->is_flag && is_bits(value))
        return map_flags(match, value, ours, error);
    const tw_counterpart *found = find_value(match, value);
    return found ? map_named(match, found, ours, error)
                 : DIFFER(error, "the sender's %.*s has no name for this value",
                          TW_SHOW(match->theirs->name));
}

/* Whole types */

const tw_type *tw_find_namesake(const tw_type *theirs, const tw_type *ours)
{
    const tw_type *by_tag = NULL;
    for (size_t i = 0; i < tw_option_count(ours); i++) {
        const tw_type *option = tw_option(ours, i);
        if (option->kind == theirs->kind && tw_span_equal(option->name, theirs->name))
            return option;
        if (theirs->tag.size > 0 && tw_span_equal(option->tag, theirs->tag))
            by_tag = option; /* a class can be renamed if it keeps its tag */
    }
    return by_tag;
}

static bool reads_as(const tw_type *theirs, const tw_type *ours);

static bool is_same_class(const tw_type *theirs, const tw_type *ours)
{
    return theirs->match->ours == ours && theirs->match->same;
}

/* Read as a wider union, a tag that the sender's layout rules out would pass. */
static bool has_same_tagged(const tw_type *theirs, const tw_type *ours)
{
    for (size_t i = 0; i < ours->count; i++) {
        const tw_type *option = ours->members[i].type;
        if (tw_is_tagged_array(option) && !tw_union_find_tag(theirs, option->tag))
            return false;
    }
    for (size_t i = 0; i < theirs->count; i++) {
        const tw_type *option = theirs->members[i].type;
        if (tw_is_tagged_array(option) &&
            !is_same_class(option, tw_union_find_tag(ours, option->tag)))
            return false;
    }
    return true;
}

/* A scalar means itself, whether or not a type owns its family. */
static bool is_same_owner(const tw_type *theirs, const tw_type *ours)
{
    theirs = theirs && theirs->kind > TW_KIND_BYTES ? theirs : NULL;
    ours = ours && ours->kind > TW_KIND_BYTES ? ours : NULL;
    if (!theirs || !ours || theirs->kind != ours->kind)
        return theirs == ours;
    if (theirs->match)
        return is_same_class(theirs, ours);
    if (theirs->kind == TW_KIND_UNION)
        return has_same_tagged(theirs, ours);
    bool same = theirs->count == ours->count;
    for (size_t i = 0; same && i < theirs->count; i++)
        same = reads_as(theirs->members[i].type, ours->members[i].type);
    return same;
}

/* Whether our type gives each value that the sender writes the meaning that it had. */
static bool reads_as(const tw_type *theirs, const tw_type *ours)
{
    bool same = true;
    for (tw_family family = TW_NIL; same && family <= TW_EXT; family++)
        same = is_same_owner(theirs->owner[family], tw_wire_type(ours)->owner[family]);
    return same;
}

typedef struct mapper {
    const tw_types *ours;
    tw_arena *arena;
    tw_error *error;
    bool assumes_same; /* of a class that holds itself, while it is being paired */
    bool has_changes;
    unsigned depth;
} mapper;

static bool pair_types(mapper *m, const tw_type *theirs, const tw_type *ours);

static bool pair_classes(mapper *m, const tw_type *theirs, const tw_type *ours)
{
    tw_match *match = theirs->match;
    if (++m->depth > MAX_DEPTH)
        return TW_FAIL(m->error, TW_ERR_LIMIT, 0, "classes nest over %d deep", MAX_DEPTH);
    if (!tw_match_names(match, theirs, ours, m->arena))
        return TW_NO_MEMORY(m->error);
    if (theirs->kind != TW_KIND_ENUM)
        match->same = m->assumes_same;
    bool same = theirs->count == ours->count && theirs->as_map == ours->as_map &&
                tw_span_equal(theirs->tag, ours->tag) &&
                tw_span_equal(theirs->tag_field, ours->tag_field);
    for (size_t i = 0; theirs->kind != TW_KIND_ENUM && i < theirs->count; i++) {
        tw_counterpart *field = &match->counterparts[i];
        same &= field->index == i;
        if (field->index == TW_UNMATCHED)
            continue;
        const tw_type *type = ours->members[field->index].type;
        if (!pair_types(m, field->read_as, type))
            return false;
        if (reads_as(field->read_as, type))
            field->read_as = type;
        same &= field->read_as == type;
    }
    match->same = theirs->kind == TW_KIND_ENUM ? match->same : same;
    m->has_changes |= !match->same;
    m->depth--;
    return true;
}

/* What we declare for member `index` of the sender's container, or NULL. */
static const tw_type *our_member(const tw_type *theirs, size_t index, const tw_type *ours)
{
    for (size_t i = 0; ours && i < tw_option_count(ours); i++) {
        const tw_type *option = tw_option(ours, i);
        if (option->kind == theirs->kind && index < option->count)
            return option->members[index].type;
    }
    return NULL;
}

/* `ours` is NULL where we declare nothing. */
static bool pair_types(mapper *m, const tw_type *theirs, const tw_type *ours)
{
    if (!tw_check_stack(m->error))
        return false;
    ours = ours ? tw_wire_type(ours) : NULL;
    if (theirs->match && !theirs->match->ours) {
        const tw_type *namesake = ours ? tw_find_namesake(theirs, ours) : NULL;
        if (!namesake)
            namesake = tw_types_find(m->ours, theirs->kind, theirs->name);
        return !namesake || pair_classes(m, theirs, namesake);
    }
    bool ok = true;
    for (size_t i = 0; ok && !theirs->match && i < theirs->count; i++)
        ok = pair_types(m, theirs->members[i].type,
                        theirs->kind == TW_KIND_UNION ? ours : our_member(theirs, i, ours));
    return ok;
}

/* Starts afresh, since what was assumed may have turned out wrong. */
static bool pair_all(mapper *m, tw_mapping *mapping)
{
    for (tw_type *type = mapping->table.newest; type; type = type->next) {
        if (type->kind != TW_KIND_RECORD && type->kind != TW_KIND_ENUM &&
            type->kind != TW_KIND_CONTENTS)
            continue;
        type->match = tw_arena_alloc(m->arena, 1, sizeof *type->match);
        if (!type->match)
            return TW_NO_MEMORY(m->error);
        type->match->theirs = type;
    }
    return pair_classes(m, mapping->theirs, mapping->ours);
}

static bool build(tw_mapping *mapping, tw_span description, const tw_types *types, tw_error *error)
{
    tw_types *table = &mapping->table;
    const tw_type *theirs = tw_read_description(table, description, error), *ours = mapping->ours;
    if (!theirs)
        return false;
    if (theirs->kind != ours->kind)
        return DIFFER(error, "the sender's %s is another kind of class", ours->name.data);
    mapping->theirs = theirs;
    mapper hopeful = {types, &table->arena, error, .assumes_same = true};
    mapper wary = {types, &table->arena, error, .assumes_same = false};
    if (!pair_all(&hopeful, mapping) || (hopeful.has_changes && !pair_all(&wary, mapping)))
        return false;
    mapping->read_as = theirs->match->same ? ours : theirs;
    return tw_types_name(table, description, &mapping->description) || TW_NO_MEMORY(error);
}

tw_mapping *tw_mapping_new(tw_span description, const tw_types *types, const tw_type *ours,
                           tw_error *error)
{
    tw_mapping *mapping = calloc(1, sizeof *mapping);
    if (mapping)
        mapping->ours = ours;
    if (mapping ? build(mapping, description, types, error) : TW_NO_MEMORY(error))
        return mapping;
    tw_mapping_free(mapping);
    return NULL;
}

void tw_mapping_free(tw_mapping *mapping)
{
    if (mapping)
        tw_types_reset(&mapping->table);
    free(mapping);
}
