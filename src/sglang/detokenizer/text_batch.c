#include "sglang/detokenizer/text_batch.h"

#include <stdio.h>

#include "base/base64.h"
#include "schema/describe.h"
#include "wire/copy.h"

typedef enum field_rule {
    FIELD_COPIED,
    FIELD_NIL,
    FIELD_TEXTS,
    FIELD_ROUTES,
    FIELD_BASE64, /* of each row's tensor */
} field_rule;

typedef struct tw_text_field {
    field_rule rule;
    size_t source; /* the tokens' field of the same name */
} text_field;

static field_rule rule_for(tw_span name, const tw_token_layout *tokens)
{
    if (tw_span_is(name, "output_strs"))
        return FIELD_TEXTS;
    if (tw_span_is(name, tw_label_name(TW_LABEL_ROUTES)) && tokens->header)
        return FIELD_ROUTES;
    if (tw_span_among(name, "placeholder_tokens_idx placeholder_tokens_val"))
        return FIELD_NIL;
    return tw_span_among(name, "routed_experts indexer_topk") ? FIELD_BASE64 : FIELD_COPIED;
}

bool tw_text_layout_init(tw_text_layout *layout, const tw_message_info *info,
                         const tw_token_layout *tokens, tw_arena *arena, tw_error *error)
{
    const tw_type *type = info->type;
    *layout = (tw_text_layout){info, tw_arena_alloc(arena, type->count, sizeof(text_field))};
    if (!layout->fields)
        return TW_NO_MEMORY(error);
    for (size_t i = 0; i < type->count; i++) {
        const char *name = (const char *)type->members[i].name.data;
        const text_field field = layout->fields[i] = (text_field){
            rule_for(type->members[i].name, tokens), tw_field_named(tokens->info, name)};
        if (field.rule != FIELD_COPIED && field.rule != FIELD_BASE64)
            continue;
        /* The same bytes are the same value only under the same declared type. */
        if (field.source == TW_SPLIT_NO_FIELD ||
            (field.rule == FIELD_COPIED &&
             strcmp(tw_describe(type->members[i].type).text,
                    tw_describe(tokens->info->type->members[field.source].type).text) != 0))
            return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "%s has no field like %s.%s",
                           tokens->info->name, info->name, name);
    }
    return true;
}

static bool copy_field(const tw_token_batch *b, size_t field, tw_writer *w)
{
    const tw_span value = {b->fields[field], (size_t)(b->fields[field + 1] - b->fields[field])};
    if (value.size == 1 && tw_reserve(w, 1)) {
        w->pos = tw_pack_byte(w->pos, *value.data);
    } else if (b->index->shared_count == 0) {
        tw_write_raw(w, value);
    } else {
        tw_wire_cursor c = tw_cursor_at(b->index, value.data, 1, w->error);
        return tw_copy_to_excerpt(&c, w);
    }
    return true;
}

/* False, and nothing is written, for an item that is no tensor whose text fits a string. */
static bool write_base64(const tw_item *item, tw_writer *w)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_buffer tensor;
    const bool is_declared = item->token.family == TW_ARRAY && !item->undeclared;
    if ((!is_declared && tw_item_buffer_kind(item) != TW_BUFFER_TENSOR) ||
        !tw_item_buffer(item, TW_BUFFER_TENSOR, &tensor, &ignored) || tensor.pooled)
        return false;
    const size_t size = tw_base64_size(tensor.data.size);
    if (size > UINT32_MAX)
        return false;
    tw_write_length(w, TW_STR, size);
    if (tw_reserve(w, size)) {
        tw_base64_write(w->pos, tensor.data);
        w->pos += size;
    }
    return true;
}

static TW_NOINLINE bool write_tensors(const tw_token_batch *b, size_t field,
                                      const tw_text_columns *columns, tw_writer *w)
{
    tw_wire_cursor cells;
    if (!tw_token_batch_cells(b, field, &cells))
        return false;
    tw_write_length(w, TW_ARRAY, cells.left);
    for (size_t row = 0; cells.left > 0; row++) {
        tw_item item;
        if (!tw_take(&cells, &item))
            return false;
        if (write_base64(&item, w))
            continue;
        tw_write_nil(w);
        if (item.token.family != TW_NIL && row < b->rows) {
            char reason[200];
            (void)snprintf(reason, sizeof reason, "its %s is not a plain tensor below 3 GiB",
                           b->layout->info->type->members[field].name.data);
            columns->fails(columns->user, row, reason);
        }
    }
    return true;
}

static bool write_field(const tw_token_batch *b, text_field field, const tw_text_columns *columns,
                        tw_writer *w)
{
    switch (field.rule) {
    case FIELD_COPIED:
        return copy_field(b, field.source, w);
    case FIELD_TEXTS:
    case FIELD_ROUTES:
        tw_write_length(w, TW_ARRAY, b->rows);
        tw_write_raw(w, field.rule == FIELD_TEXTS ? columns->texts : columns->routes);
        return true;
    case FIELD_BASE64:
        if (*b->fields[field.source] != TW_MP_NIL)
            return write_tensors(b, field.source, columns, w);
        break;
    case FIELD_NIL:
        break;
    }
    tw_write_nil(w);
    return true;
}

bool tw_text_batch_write(const tw_text_layout *layout, const tw_token_batch *tokens,
                         const tw_text_columns *columns, tw_writer *w)
{
    const tw_type *type = layout->info->type;
    (void)tw_reserve(w, tokens->index->frame.size + columns->texts.size + columns->routes.size);
    tw_begin_excerpt(tokens->index, type->fingerprint, 1 + type->count, w);
    tw_write_str(w, tw_span_of(layout->info->name));
    for (size_t i = 0; i < type->count; i++) {
        if (!write_field(tokens, layout->fields[i], columns, w))
            return false;
    }
    return tw_writer_finish(w);
}
