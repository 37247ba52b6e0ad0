#include "schema/layout.h"

#include <stdlib.h>

#include "base/stack.h"
#include "wire/native.h"

#define MALFORMED(r, ...) TW_READER_FAIL(r, TW_ERR_MALFORMED, __VA_ARGS__)

enum {
    MOST_TYPES = 16384, /* in one description */
    MAX_NESTING = 64,
    /* The items of a definition before its members. */
    RECORD_HEAD = 5,
    ENUM_HEAD = 4,
    TUPLE_HEAD = 2,
};

static bool has_members(tw_kind kind)
{
    return kind >= TW_KIND_LIST && kind <= TW_KIND_UNION;
}

static bool is_leaf(tw_kind kind)
{
    return kind <= TW_KIND_ANY || (kind >= TW_KIND_ARRAY && kind <= TW_KIND_WRAPPED);
}

/* Writing */

/* The named types met so far, each once. */
typedef struct describer {
    tw_writer *out;
    size_t *numbers; /* from 1, by index in the table */
    const tw_type **named;
    size_t count, containers;
} describer;

static size_t number_of(describer *d, const tw_type *type)
{
    if (!d->numbers[type->index]) {
        d->named[d->count++] = type;
        d->numbers[type->index] = d->count;
    }
    return d->numbers[type->index];
}

static void write_type(describer *d, const tw_type *type)
{
    type = tw_wire_type(type);
    if (type->kind == TW_KIND_RECORD || type->kind == TW_KIND_ENUM) {
        tw_write_int(d->out, -(int64_t)number_of(d, type));
    } else if (has_members(type->kind)) {
        d->containers++;
        tw_write_length(d->out, TW_ARRAY, 1 + type->count);
        tw_write_uint(d->out, type->kind);
        for (size_t i = 0; i < type->count && d->out->error->status == TW_OK; i++)
            write_type(d, type->members[i].type);
    } else { /* a literal or a class is written as an undeclared value */
        tw_write_uint(d->out, is_leaf(type->kind) ? type->kind : TW_KIND_ANY);
    }
}

static void begin_definition(tw_writer *w, tw_kind kind, const tw_type *type, size_t count)
{
    tw_write_length(w, TW_ARRAY, count);
    tw_write_uint(w, kind);
    tw_write_str(w, type->name);
}

static void write_record(describer *d, const tw_type *record)
{
    begin_definition(d->out, TW_KIND_RECORD, record, RECORD_HEAD + 2 * record->count);
    tw_write_bool(d->out, record->as_map);
    tw_write_str(d->out, record->tag);
    tw_write_str(d->out, record->tag_field);
    for (size_t i = 0; i < record->count; i++) {
        tw_write_str(d->out, record->members[i].name);
        write_type(d, record->members[i].type);
    }
}

static void write_enum(describer *d, const tw_type *type)
{
    begin_definition(d->out, TW_KIND_ENUM, type, ENUM_HEAD + 2 * type->choice_count);
    tw_write_bool(d->out, type->is_flag);
    tw_write_length(d->out, TW_ARRAY, type->count);
    for (size_t i = 0; i < type->count; i++)
        write_type(d, type->members[i].type);
    for (size_t i = 0; i < type->choice_count; i++) {
        tw_write_str(d->out, tw_span_of(type->choices[i].name));
        tw_write_token(d->out, &type->choices[i].value);
    }
}

static void write_definition(describer *d, const tw_type *type)
{
    if (type->kind == TW_KIND_RECORD) {
        write_record(d, type);
    } else if (type->kind == TW_KIND_ENUM) {
        write_enum(d, type);
    } else {
        begin_definition(d->out, TW_KIND_FIXED_TUPLE, type, TUPLE_HEAD + type->count);
        for (size_t i = 0; i < type->count; i++)
            tw_write_str(d->out, type->members[i].name);
    }
}

void tw_write_layout_entry(tw_writer *w, const tw_types *types, const tw_type *type, tw_span name)
{
    tw_writer description = tw_writer_on_heap(TW_MAX_LAYOUT_SIZE / 2, w->error);
    describer d = {&description, calloc(types->count, sizeof(size_t)),
                   calloc(types->count, sizeof(tw_type *)), .count = 0};
    if ((d.numbers && d.named) || TW_NO_MEMORY(w->error)) {
        (void)number_of(&d, type);
        for (size_t i = 0; i < d.count; i++)
            write_definition(&d, d.named[i]);
    }
    if (d.count + d.containers + TW_KIND_COUNT > MOST_TYPES)
        tw_error_set(w->error, TW_ERR_LIMIT, 0, "the layout of %s has over %d types",
                     type->name.data, MOST_TYPES);
    tw_write_str(w, name);
    tw_write_bin(w, tw_written(&description));
    free(description.start);
    free(d.numbers);
    free((void *)d.named);
}

/* Entries */

bool tw_read_layout_entry(tw_reader *layout, tw_layout_entry *entry)
{
    tw_token name, description;
    if (!tw_expect(layout, TW_STR, "a class's name in a layout", &name) ||
        !tw_expect(layout, TW_BIN, "a description", &description))
        return false;
    *entry = (tw_layout_entry){name.bytes, description.bytes};
    return true;
}

bool tw_check_layout_entries(tw_span layout, tw_error *error)
{
    if (layout.size == 0)
        return true;
    tw_reader r = tw_reader_of(layout, error);
    tw_layout_entry entry;
    for (size_t count = 0; tw_reader_left(&r) > 0; count++) {
        if (count == TW_MAX_LAYOUT_ENTRIES || layout.size > TW_MAX_LAYOUT_SIZE)
            return TW_FAIL(error, TW_ERR_LIMIT, 0,
                           "the frame's layout is over the limit of %d classes or %d bytes",
                           TW_MAX_LAYOUT_ENTRIES, TW_MAX_LAYOUT_SIZE);
        if (!tw_read_layout_entry(&r, &entry))
            return false;
    }
    return true;
}

tw_span tw_find_description(tw_span layout, tw_span name)
{
    if (layout.size == 0)
        return (tw_span){0};
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_layout_entry entry;
    for (tw_reader r = tw_reader_of(layout, &ignored);
         tw_reader_left(&r) > 0 && tw_read_layout_entry(&r, &entry);) {
        if (tw_span_equal(entry.name, name))
            return entry.description;
    }
    return (tw_span){0};
}

/* Reading. Definitions refer to each other, so a first pass declares them all. */

typedef struct parser {
    tw_reader in;
    tw_types *types;
    tw_type **named;
    size_t count;
    const tw_type *leaves[TW_KIND_COUNT];
} parser;

static tw_type *add_type(parser *p, tw_kind kind, size_t count)
{
    if (p->types->count >= MOST_TYPES) {
        (void)TW_READER_FAIL(&p->in, TW_ERR_LIMIT, "a layout has over %d types", MOST_TYPES);
        return NULL;
    }
    tw_type *type = tw_types_add(p->types, kind, count);
    if (!type)
        (void)TW_NO_MEMORY(p->in.error);
    return type;
}

static const tw_type *leaf(parser *p, tw_kind kind)
{
    if (!p->leaves[kind])
        p->leaves[kind] = add_type(p, kind, 0);
    return p->leaves[kind];
}

static bool read_name(parser *p, tw_span *name)
{
    return tw_expect_name(&p->in, "a name in a layout", name) &&
           (!memchr(name->data, 0, name->size) || MALFORMED(&p->in, "a name has a NUL in it")) &&
           (tw_types_name(p->types, *name, name) || TW_NO_MEMORY(p->in.error));
}

static bool read_flag(parser *p, bool *flag)
{
    tw_token token;
    if (!tw_expect(&p->in, TW_BOOL, "a flag in a layout", &token))
        return false;
    *flag = token.boolean;
    return true;
}

static bool read_kind(parser *p, tw_kind *kind)
{
    uint64_t number = 0;
    bool ok = tw_expect_uint(&p->in, TW_KIND_CLASS, "a kind of type", &number);
    *kind = (tw_kind)number;
    return ok;
}

static bool read_type(parser *p, unsigned nesting, const tw_type **type)
{
    tw_token token;
    if (!tw_read(&p->in, &token))
        return false;
    if (token.family == TW_INT && token.negative && ~token.u < p->count) {
        *type = p->named[~token.u];
        return (*type)->kind != TW_KIND_CONTENTS || MALFORMED(&p->in, "a tuple cannot be declared");
    }
    if (token.family == TW_INT && token.u < TW_KIND_COUNT && is_leaf((tw_kind)token.u))
        return (*type = leaf(p, (tw_kind)token.u)) != NULL;

    tw_kind kind;
    if (token.family != TW_ARRAY || token.count == 0 || !read_kind(p, &kind) ||
        !has_members(kind) || nesting > MAX_NESTING)
        return MALFORMED(&p->in, "this is no type");
    if (!tw_check_stack_at(nesting, p->in.error))
        return false;
    tw_type *container = add_type(p, kind, token.count - 1);
    for (size_t i = 0; container && i < container->count; i++) {
        if (!read_type(p, nesting + 1, &container->members[i].type))
            return false;
    }
    *type = container;
    return container != NULL;
}

static bool read_choice(parser *p, tw_choice *choice)
{
    tw_span name;
    tw_token *value = &choice->value;
    if (!read_name(p, &name) || !tw_read(&p->in, value))
        return false;
    choice->name = (const char *)name.data;
    if (value->family != TW_INT && value->family != TW_STR && value->family != TW_BIN)
        return MALFORMED(&p->in, "this is no value of an enum");
    if (value->family == TW_BIN)
        value->family = TW_EXT;
    return value->family == TW_INT || tw_types_name(p->types, value->bytes, &value->bytes) ||
           TW_NO_MEMORY(p->in.error);
}

static bool define_enum(parser *p, tw_type *type)
{
    tw_token kinds;
    if (!read_flag(p, &type->is_flag) || !tw_expect(&p->in, TW_ARRAY, "an enum's kinds", &kinds))
        return false;
    if (kinds.count > type->count)
        return MALFORMED(&p->in, "an enum's values are integers or strings");
    type->count = kinds.count;
    type->choices = tw_arena_alloc(&p->types->arena, type->choice_count, sizeof *type->choices);
    bool ok = type->choices || TW_NO_MEMORY(p->in.error);
    for (size_t i = 0; ok && i < type->count; i++)
        ok = read_type(p, 0, &type->members[i].type);
    for (size_t i = 0; ok && i < type->choice_count; i++)
        ok = read_choice(p, &type->choices[i]);
    return ok;
}

static bool define(parser *p, tw_type *type)
{
    tw_token head;
    if (!tw_read(&p->in, &head) || !tw_skip(&p->in, 1) || !read_name(p, &type->name))
        return false;
    if (type->kind == TW_KIND_ENUM)
        return define_enum(p, type);
    const bool is_record = type->kind == TW_KIND_RECORD;
    bool ok = !is_record || (read_flag(p, &type->as_map) && read_name(p, &type->tag) &&
                             read_name(p, &type->tag_field));
    for (tw_member *field = type->members; ok && field < type->members + type->count; field++) {
        ok = read_name(p, &field->name) &&
             (is_record ? read_type(p, 0, &field->type) : !!(field->type = leaf(p, TW_KIND_ANY)));
    }
    type->fingerprint = 1; /* nothing needs it, and it takes time for each type that it reaches */
    return ok;
}

static bool declare(parser *p)
{
    tw_token head;
    tw_kind kind;
    if (!tw_expect(&p->in, TW_ARRAY, "a definition", &head) || head.count == 0 ||
        !read_kind(p, &kind))
        return MALFORMED(&p->in, "this is no definition");
    const size_t count = head.count;
    tw_type *type = NULL;
    if (kind == TW_KIND_RECORD && count >= RECORD_HEAD && (count - RECORD_HEAD) % 2 == 0)
        type = add_type(p, kind, (count - RECORD_HEAD) / 2);
    else if (kind == TW_KIND_ENUM && count >= ENUM_HEAD && (count - ENUM_HEAD) % 2 == 0)
        type = add_type(p, kind, 2);
    else if (kind == TW_KIND_FIXED_TUPLE && count >= TUPLE_HEAD)
        type = add_type(p, TW_KIND_CONTENTS, count - TUPLE_HEAD);
    if (!type)
        return MALFORMED(&p->in, "this is no definition");
    type->choice_count = kind == TW_KIND_ENUM ? (count - ENUM_HEAD) / 2 : 0;
    return tw_skip(&p->in, count - 1);
}

tw_type *tw_read_description(tw_types *types, tw_span description, tw_error *error)
{
    parser p = {tw_reader_of(description, error), types, .count = 0};
    do {
        if (!declare(&p))
            return NULL;
    } while (tw_reader_left(&p.in) > 0);

    p.count = types->count;
    p.named = tw_arena_alloc(&types->arena, p.count, sizeof(tw_type *));
    bool ok = p.named || TW_NO_MEMORY(error);
    for (tw_type *type = types->newest; ok && type; type = type->next)
        p.named[type->index] = type;
    p.in = tw_reader_of(description, error);
    for (size_t i = 0; ok && i < p.count; i++)
        ok = define(&p, p.named[i]);
    if (!ok || !tw_types_seal(types, error))
        return NULL;
    for (tw_type *type = types->newest; type; type = type->next)
        type->open = true;
    return p.named[0];
}
