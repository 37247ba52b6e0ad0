/* A list from an array of generated structs. Members are matched with fields once, and then each
 * struct is written as the record that it would have been converted to. If one holds anything
 * but numbers, flags, None and structs that fit, they all go the way of tw_struct_put. */
#include "message/builder.h"
#include "message/structs.h"

enum {
    MAX_NESTING = 3,
};

typedef struct plan plan;

/* How a member becomes a field. */
typedef struct step {
    tw_slot_kind kind;
    size_t offset;
    bool takes_none, takes_value;
    tw_span if_unset; /* empty if it must be set */
    const plan *nested;
} step;

struct plan {
    const tw_layout *layout;
    size_t count;
    size_t most;   /* bytes */
    step *steps;   /* by field */
    bool *is_used; /* by slot: the others are fields that this release lacks */
};

static const plan *make_plan(tw_arena *arena, const tw_layout *layout, const tw_type *type,
                             unsigned nesting);

static step make_step(tw_arena *arena, const tw_slot *slot, const tw_type *record, size_t index,
                      unsigned nesting)
{
    static const uint8_t nil = TW_MP_NIL;
    static const unsigned families[TW_SLOT_STRUCT + 1] = {
        [TW_SLOT_BOOL] = TW_BIT(TW_BOOL),
        [TW_SLOT_INT] = TW_BIT(TW_INT),
        [TW_SLOT_FLOAT] = TW_BIT(TW_FLOAT),
    };
    const tw_type *type = record->members[index].type;
    const tw_field_detail *field = &tw_detail_of(record)->fields[index];
    step s = {slot->kind, slot->offset, .takes_none = type->plain & TW_BIT(TW_NIL)};
    if (slot->kind == TW_SLOT_STRUCT)
        s.nested = make_plan(arena, slot->layout(), type, nesting + 1);
    s.takes_value = s.nested || type->plain & families[slot->kind];
    if (field->info.required && s.takes_none)
        s.if_unset = (tw_span){&nil, 1};
    else if (tw_has_plain_default(record, index))
        s.if_unset = field->fallback;
    return s;
}

/* NULL unless `type` declares just this struct, as a bare array, and it has a member per field. */
static const plan *make_plan(tw_arena *arena, const tw_layout *layout, const tw_type *type,
                             unsigned nesting)
{
    const tw_type *record = type->owner[TW_ARRAY];
    if (nesting == MAX_NESTING || !record || record != tw_sole_option(type, TW_KIND_RECORD) ||
        type->open || type->owner[TW_MAP] || record->tag.size > 0 ||
        !tw_span_is(record->name, layout->name))
        return NULL;
    plan *p = tw_arena_alloc(arena, 1, sizeof *p);
    step *steps = tw_arena_alloc(arena, record->count, sizeof *steps);
    bool *is_used = tw_arena_alloc(arena, layout->count, sizeof *is_used);
    if (!p || !steps || !is_used)
        return NULL;
    *p = (plan){layout, record->count, TW_MAX_HEAD, steps, is_used};
    for (size_t i = 0; i < record->count; i++) {
        size_t slot = tw_find_slot(layout, (const char *)record->members[i].name.data, i);
        if (slot == layout->count)
            return NULL;
        is_used[slot] = true;
        steps[i] = make_step(arena, &layout->slots[slot], record, i, nesting);
        p->most += steps[i].if_unset.size + (steps[i].nested ? steps[i].nested->most : TW_MAX_HEAD);
    }
    return p;
}

static bool sets_only_fields(const plan *p, const char *in)
{
    for (size_t i = 0; i < p->layout->count; i++) {
        const tw_slot *slot = &p->layout->slots[i];
        if (!p->is_used[i] && tw_presence_of(slot->kind, in + slot->offset) != TW_UNSET)
            return false;
    }
    return true;
}

/* From here on `out` has room for the plan's most, and the result is the new end, or NULL. */

static uint8_t *pack_struct(uint8_t *out, const plan *p, const char *in);

/* `kind` is the step's, as a constant where it is a common one. */
TW_INLINE uint8_t *pack_member(uint8_t *out, const step *s, tw_slot_kind kind, const void *member)
{
    tw_presence presence = tw_presence_of(kind, member);
    if (presence == TW_SET && s->takes_value) {
        if (kind == TW_SLOT_INT)
            return tw_pack_int(out, ((const tw_opt_int *)member)->value);
        if (kind == TW_SLOT_FLOAT)
            return tw_pack_float(out, ((const tw_opt_float *)member)->value);
        if (kind == TW_SLOT_BOOL)
            return tw_pack_bool(out, ((const tw_opt_bool *)member)->value);
        return pack_struct(out, s->nested, *(const char *const *)member);
    }
    if (presence == TW_NONE && s->takes_none)
        return tw_pack_byte(out, TW_MP_NIL);
    if (presence != TW_UNSET || s->if_unset.size == 0)
        return NULL;
    if (s->if_unset.size == 1)
        return tw_pack_byte(out, s->if_unset.data[0]);
    return mempcpy(out, s->if_unset.data, s->if_unset.size);
}

static uint8_t *pack_struct(uint8_t *out, const plan *p, const char *in)
{
    if (p->count < p->layout->count && !sets_only_fields(p, in))
        return NULL;
    out = tw_pack_length(out, TW_ARRAY, (uint32_t)p->count);
    for (const step *s = p->steps, *end = s + p->count; out && s < end; s++) {
        if (TW_LIKELY(s->kind == TW_SLOT_INT))
            out = pack_member(out, s, TW_SLOT_INT, in + s->offset);
        else if (s->kind == TW_SLOT_FLOAT)
            out = pack_member(out, s, TW_SLOT_FLOAT, in + s->offset);
        else
            out = pack_member(out, s, s->kind, in + s->offset);
    }
    return out;
}

static bool write_structs(tw_writer *w, const plan *p, const char *items, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        /* Room to spare must not be what breaks the limit. */
        if (tw_writer_size(w) + p->most > w->max_size || !tw_reserve(w, p->most))
            return false;
        uint8_t *end = pack_struct(w->pos, p, items + i * p->layout->size);
        if (!end)
            return false;
        w->pos = end;
    }
    return true;
}

/* False, with nothing written, if that cannot be done. */
static bool write_column(tw_builder *b, const tw_layout *layout, const char *items, size_t count)
{
    const tw_type *item = tw_builder_column(b);
    if (!item || !tw_builder_has_room(b, MAX_NESTING))
        return false;
    tw_arena arena = {0};
    const plan *p = make_plan(&arena, layout, item, 0);
    const size_t start = tw_writer_size(&b->draft);
    bool ok = p && write_structs(&b->draft, p, items, count);
    tw_arena_reset(&arena);
    if (ok)
        b->level->count = count;
    else if (tw_builder_is_sound(b))
        b->draft.pos = b->draft.start + start;
    return ok;
}

void tw_put_structs(tw_builder *builder, const char *name, const tw_layout *layout,
                    const void *values, size_t count)
{
    tw_begin_list(builder, name);
    if (!write_column(builder, layout, values, count)) {
        for (size_t i = 0; i < count; i++) {
            tw_begin_dict(builder, NULL);
            tw_struct_put(layout, builder, (const char *)values + i * layout->size);
            tw_end(builder);
        }
    }
    tw_end(builder);
}
