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
    FIELD_BASE64, /* Each row's tensor becomes base64 text. */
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

/* Finds the bytes of the tensor that `value` is about to read, which is `item`. One that is not
 * laid out in the frame, such as an expanded view, is spelled out by the host. */
static bool find_elements(const tw_token_batch *b, tw_wire_cursor value, const tw_item *item,
                          tw_span *elements, tw_error *error)
{
    const bool is_declared = item->token.family == TW_ARRAY && !item->undeclared;
    if (is_declared || tw_item_buffer_kind(item) == TW_BUFFER_TENSOR) {
        tw_buffer tensor;
        if (!tw_item_buffer(item, TW_BUFFER_TENSOR, &tensor, error))
            return false;
        *elements = tensor.data;
        return !tensor.pooled || TW_FAIL(error, TW_ERR_MALFORMED, 0, "its data did not arrive");
    }
    tw_item plain;
    value.in.error = error;
    if (!tw_plain_value(&b->odd, TW_USE_AS_TENSOR, value, &plain))
        return false;
    *elements = plain.token.bytes;
    return true;
}

/* Writes nothing if it fails. */
static bool write_base64(tw_span bytes, tw_writer *w, tw_error *error)
{
    const size_t size = tw_base64_size(bytes.size);
    if (size > UINT32_MAX)
        return TW_FAIL(error, TW_ERR_LIMIT, 0, "it has 3 GiB or more");
    tw_write_length(w, TW_STR, size);
    if (tw_reserve(w, size)) {
        tw_base64_write(w->pos, bytes);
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
        const tw_wire_cursor value = cells;
        tw_item item;
        if (!tw_take(&cells, &item))
            return false;
        tw_span elements;
        tw_error error;
        tw_error_clear(&error);
        if (item.token.family != TW_NIL && find_elements(b, value, &item, &elements, &error) &&
            write_base64(elements, w, &error))
            continue;
        tw_write_nil(w);
        if (error.status != TW_OK && row < b->rows) {
            char reason[sizeof error.message + 100];
            (void)snprintf(reason, sizeof reason, "its %.50s cannot be read as a tensor: %s",
                           b->layout->info->type->members[field].name.data, error.message);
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
