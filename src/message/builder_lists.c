/* Lists from C arrays, whose type is checked once and whose items are packed in a tight loop. */
#include "message/builder.h"

/* False if the builder has failed. Otherwise the caller writes the items. */
TW_INLINE bool begin_scalars(tw_builder *b, const char *name, tw_family family, size_t count)
{
    const tw_type *items = tw_builder_scalars(b, name, count);
    if (items && count > 0 && !(items->plain & TW_BIT(family)))
        b->fits = false;
    return items != NULL;
}

TW_INLINE void put_numbers(tw_builder *b, const char *name, tw_family family, const void *values,
                           size_t count)
{
    if (!begin_scalars(b, name, family, count))
        return;
    tw_writer *w = &b->draft;
    for (size_t i = 0; i < count && tw_reserve(w, TW_MAX_HEAD);) {
        uint8_t *p = w->pos;
        size_t room = (size_t)(w->end - p) / TW_MAX_HEAD;
        for (size_t stop = room < count - i ? i + room : count; i < stop; i++) {
            if (family == TW_INT)
                p = tw_pack_int(p, ((const int64_t *)values)[i]);
            else if (family == TW_FLOAT)
                p = tw_pack_float(p, ((const double *)values)[i]);
            else
                p = tw_pack_bool(p, ((const bool *)values)[i]);
        }
        w->pos = p;
    }
}

void tw_put_nones(tw_builder *builder, const char *name, size_t count)
{
    if (begin_scalars(builder, name, TW_NIL, count) && tw_reserve(&builder->draft, count)) {
        memset(builder->draft.pos, TW_MP_NIL, count);
        builder->draft.pos += count;
    }
}

void tw_put_bools(tw_builder *builder, const char *name, const bool *values, size_t count)
{
    put_numbers(builder, name, TW_BOOL, values, count);
}

void tw_put_ints(tw_builder *builder, const char *name, const int64_t *values, size_t count)
{
    put_numbers(builder, name, TW_INT, values, count);
}

void tw_put_floats(tw_builder *builder, const char *name, const double *values, size_t count)
{
    put_numbers(builder, name, TW_FLOAT, values, count);
}

void tw_put_texts(tw_builder *builder, const char *name, const tw_text *values, size_t count)
{
    const tw_type *items = tw_builder_scalars(builder, name, count);
    if (!items)
        return;
    unsigned families = 0;
    for (size_t i = 0; i < count; i++) {
        const tw_span text = tw_span_of_text(values[i]);
        families |= text.data ? TW_BIT(TW_STR) : TW_BIT(TW_NIL);
        if (text.data)
            tw_builder_text(builder, text);
        else
            tw_write_nil(&builder->draft);
    }
    if (families & ~items->plain)
        builder->fits = false;
}

void tw_write_tokens(tw_writer *w, tw_tokens tokens)
{
    tw_write_raw(w, (tw_span){(const uint8_t[]){TW_MP_FIXARRAY + 2, TW_MP_FIXSTR + 1, 'q'}, 3});
    tw_write_bin(w, (tw_span){tokens.data, tokens.count * sizeof(int64_t)});
}

void tw_put_token_lists(tw_builder *builder, const char *name, const tw_tokens *values,
                        size_t count)
{
    tw_begin_list(builder, name);
    const tw_type *item = tw_builder_column(builder);
    if (item && tw_owns_arrays(item, TW_KIND_ARRAY)) {
        for (size_t i = 0; i < count; i++)
            tw_write_tokens(&builder->draft, values[i]);
        builder->level->count = count;
    } else {
        for (size_t i = 0; i < count; i++)
            tw_put_tokens(builder, NULL, values[i]);
    }
    tw_end(builder);
}
