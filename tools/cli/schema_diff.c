#include "cli/schema_diff.h"

#include "cli/output.h"
#include "schema/schema.h"

/* Which of a sender's values a receiver can read. */
typedef enum verdict {
    NONE,
    SOME,
    ALL,
} verdict;

static verdict all_if(bool condition)
{
    return condition ? ALL : NONE;
}

/* Of two sets of values together. */
static verdict either(verdict a, verdict b)
{
    return a == b ? a : SOME;
}

/* Types. A record or an enum fits its namesake, since its own changes are judged by themselves. */

static verdict fit(const tw_type *theirs, const tw_type *ours);

static verdict fit_members(const tw_type *theirs, const tw_type *ours)
{
    const bool is_fixed = ours->kind == TW_KIND_FIXED_TUPLE;
    if (is_fixed && theirs->kind == ours->kind && theirs->count != ours->count)
        return NONE;
    verdict least = is_fixed && theirs->kind != ours->kind ? SOME : ALL;
    for (size_t i = 0; i < (is_fixed ? ours->count : theirs->count); i++) {
        verdict member =
            fit(theirs->members[i % theirs->count].type, ours->members[i % ours->count].type);
        least = member < least ? member : least;
    }
    return least;
}

static bool is_tuple(const tw_type *type)
{
    return type->kind == TW_KIND_TUPLE || type->kind == TW_KIND_FIXED_TUPLE;
}

static verdict fit_option(const tw_type *theirs, const tw_type *ours)
{
    if (ours->kind == TW_KIND_LITERAL) {
        for (size_t i = 0; i < ours->count; i++) {
            if (ours->members[i].type->kind == theirs->kind)
                return theirs->kind == TW_KIND_NIL ? ALL : SOME;
        }
    }
    if (theirs->kind != ours->kind && !(is_tuple(theirs) && is_tuple(ours)))
        return all_if(theirs->kind == TW_KIND_INT && ours->kind == TW_KIND_FLOAT);
    if (theirs->kind == TW_KIND_RECORD || theirs->kind == TW_KIND_ENUM)
        return all_if(tw_find_namesake(theirs, ours));
    return theirs->kind == TW_KIND_CLASS ? all_if(tw_span_equal(theirs->name, ours->name))
                                         : fit_members(theirs, ours);
}

static verdict fit_literal(const tw_type *theirs, const tw_type *ours)
{
    size_t admitted = 0;
    for (size_t i = 0; i < theirs->choice_count; i++)
        admitted += tw_admits_plain(ours, &theirs->choices[i].value);
    return either(all_if(admitted > 0), all_if(admitted == theirs->choice_count));
}

static verdict fit(const tw_type *theirs, const tw_type *ours)
{
    if (ours->open || theirs->open)
        return ours->open ? ALL : SOME;
    verdict whole = ALL;
    for (size_t i = 0; i < tw_option_count(theirs); i++) {
        const tw_type *option = tw_option(theirs, i);
        verdict best = NONE;
        for (size_t k = 0; k < tw_option_count(ours); k++) {
            verdict one = option->kind != TW_KIND_LITERAL ? fit_option(option, tw_option(ours, k))
                          : tw_span_equal(option->name, tw_option(ours, k)->name)
                              ? ALL
                              : fit_literal(option, ours);
            best = one > best ? one : best;
        }
        whole = i == 0 ? best : either(whole, best);
    }
    return whole;
}

/* The report */

typedef struct diff {
    json_t *changes;
    bool by_name; /* otherwise a frame has only its fingerprint, and no change can be read */
    bool compatible;
    tw_arena arena;
} diff;

typedef struct change {
    const char *field, *what, *before, *after;
    verdict forward, backward; /* from an old sender to a new receiver, and the other way */
} change;

static void add(diff *d, const tw_type *type, change c)
{
    static const char *const answers[] = {[NONE] = "no", [SOME] = "some", [ALL] = "yes"};
    d->compatible &= c.forward != NONE && c.backward != NONE;
    json_array_append_new(d->changes,
                          json_pack("{ss? ss? ss ss? ss? ss ss}", "type",
                                    type ? tw_type_name(type) : NULL, "field", c.field, "change",
                                    c.what, "old", c.before, "new", c.after, "old_to_new",
                                    answers[c.forward], "new_to_old", answers[c.backward]));
}

static void add_within(diff *d, const tw_type *type, change c)
{
    if (!d->by_name)
        c.forward = c.backward = NONE;
    add(d, type, c);
}

/* The field before this one, among those that both sides have. So one insertion moves nothing. */
static size_t predecessor(const size_t *counterparts, size_t index)
{
    while (index > 0 && counterparts[index - 1] == TW_UNMATCHED)
        index--;
    return index > 0 ? index - 1 : TW_UNMATCHED;
}

/* `forward` has an old sender, and `backward` a new one. */
static void diff_fields(diff *d, const tw_match *forward, const tw_match *backward)
{
    const tw_type *old = forward->theirs, *new = forward->ours;
    for (size_t i = 0; i < old->count; i++) {
        const tw_field *was = tw_type_field(old, i);
        const size_t k = backward->sources[i];
        if (k == TW_UNMATCHED) {
            add_within(d, new,
                       (change){was->name, "removed", was->annotation, NULL,
                                all_if(!new->forbids_unknown), all_if(old->members[i].optional)});
            continue;
        }
        const tw_type *before = old->members[i].type, *after = new->members[k].type;
        const change retyped = {was->name,          "retyped",
                                was->annotation,    tw_type_field(new, k)->annotation,
                                fit(before, after), fit(after, before)};
        if (strcmp(retyped.before, retyped.after) != 0 || retyped.forward != ALL ||
            retyped.backward != ALL)
            add_within(d, new, retyped);
        const size_t follows = predecessor(backward->sources, i);
        if ((follows == TW_UNMATCHED ? follows : backward->sources[follows]) !=
            predecessor(forward->sources, k))
            add_within(d, new, (change){was->name, "moved", NULL, NULL, ALL, ALL});
    }
    for (size_t k = 0; k < new->count; k++) {
        const tw_field *is = tw_type_field(new, k);
        if (forward->sources[k] == TW_UNMATCHED)
            add_within(d, new,
                       (change){is->name, "added", NULL, is->annotation,
                                all_if(new->members[k].optional), all_if(!old->forbids_unknown)});
    }
}

static verdict read_member(const diff *d, const tw_match *match, size_t index)
{
    tw_choice ours;
    const tw_token *value = &match->theirs->choices[index].value;
    return all_if(d->by_name && tw_map_member(match, value, &ours, &(tw_error){0}));
}

static void diff_members(diff *d, const tw_match *forward, const tw_match *backward)
{
    const tw_type *old = forward->theirs, *new = forward->ours;
    for (size_t i = 0; i < old->choice_count; i++) {
        const size_t k = backward->sources[i];
        const tw_choice *was = &old->choices[i];
        if (k == TW_UNMATCHED)
            add(d, new,
                (change){was->name, "removed", NULL, NULL, read_member(d, forward, i), ALL});
        else if (!tw_is_same_choice(was, &new->choices[k]))
            add(d, new,
                (change){was->name, "renumbered", NULL, NULL, read_member(d, forward, i),
                         read_member(d, backward, k)});
    }
    for (size_t k = 0; k < new->choice_count; k++) {
        if (forward->sources[k] == TW_UNMATCHED)
            add(d, new,
                (change){new->choices[k].name, "added", NULL, NULL, ALL,
                         read_member(d, backward, k)});
    }
}

static tw_match matched(diff *d, const tw_type *theirs, const tw_type *ours)
{
    tw_match match;
    return *(tw_match *)present(tw_match_names(&match, theirs, ours, &d->arena) ? &match : NULL);
}

static void diff_type(diff *d, const tw_type *old, const tw_type *new)
{
    const tw_match forward = matched(d, old, new), backward = matched(d, new, old);
    const size_t known = json_array_size(d->changes);
    (old->kind == TW_KIND_ENUM ? diff_members : diff_fields)(d, &forward, &backward);
    if (old->fingerprint == new->fingerprint)
        return;
    /* A frame names its message by the tag. */
    const verdict found =
        all_if(!tw_type_is_message(new) || tw_span_equal(tw_wire_name(old), tw_wire_name(new)));
    /* Otherwise the change is in a struct that it holds, or in its shape. */
    if (found == NONE || json_array_size(d->changes) == known)
        add_within(d, new, (change){NULL, "layout", NULL, NULL, found, found});
}

/* A class may have moved to another module, or have been renamed and kept its tag. */
static const tw_type *counterpart(const tw_schema *schema, const tw_type *type)
{
    const tw_type *found = tw_schema_named(schema, tw_detail_of(type)->qualified);
    if (!found)
        found = tw_types_find(&schema->table, type->kind, type->name);
    if (!found && type->tag.size > 0)
        found = tw_schema_record(schema, type->tag);
    return found && found->kind == type->kind ? found : NULL;
}

static const tw_type *named_type(const tw_schema *schema, size_t index)
{
    if (index < schema->record_count)
        return schema->records[index];
    index -= schema->record_count;
    if (index < schema->enum_count)
        return schema->enums[index];
    index -= schema->enum_count;
    return index < schema->tuple_count ? schema->tuples[index] : NULL;
}

static const char *dialect_name(const tw_schema *schema)
{
    return schema->dialect == TW_DIALECT_EXT ? "ext" : "tuple";
}

json_t *diff_schemas(const tw_schema *before, const tw_schema *after)
{
    /* Only SGLang's schemas have a handle class. */
    diff d = {json_array(), !before->handle_class.size && !after->handle_class.size,
              .compatible = true};
    if (before->dialect != after->dialect)
        add(&d, NULL,
            (change){NULL, "buffers", dialect_name(before), dialect_name(after), NONE, NONE});

    const tw_type *type;
    for (size_t i = 0; (type = named_type(before, i)); i++) {
        const tw_type *new = counterpart(after, type);
        if (new)
            diff_type(&d, type, new);
        else
            add(&d, type, (change){NULL, "removed", NULL, NULL, SOME, ALL});
    }
    for (size_t i = 0; (type = named_type(after, i)); i++) {
        if (!counterpart(before, type))
            add(&d, type, (change){NULL, "added", NULL, NULL, ALL, SOME});
    }
    tw_arena_reset(&d.arena);
    return json_pack("{so sb}", "changes", d.changes, "compatible", d.compatible);
}
