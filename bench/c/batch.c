#include "batch.h"

#include <stdio.h>
#include <stdlib.h>

static void copy_name(char name[MOST_NAME], tw_text text)
{
    (void)snprintf(name, MOST_NAME, "%.*s", (int)text.size, text.data);
}

static void read_numbers(column *c, size_t row, tw_value list)
{
    for (c->nesting = 1; tw_kind_of(tw_at(list, 0)) == TW_VALUE_LIST; c->nesting++)
        list = tw_at(list, 0);
    c->kind = tw_kind_of(tw_at(list, 0)) == TW_VALUE_INT ? COLUMN_INT_LISTS : COLUMN_FLOAT_LISTS;
    c->width = tw_length(list);
    for (tw_cursor item = tw_items(list); c->width <= MOST_ATTRIBUTES && tw_next(&item);) {
        if (c->kind == COLUMN_INT_LISTS)
            c->ints[row * c->width + item.index] = tw_as_int(item.value);
        else
            c->floats[row * c->width + item.index] = tw_as_float(item.value);
    }
}

static void read_object(column *c, size_t row, tw_value object)
{
    c->kind = COLUMN_OBJECTS;
    c->width = tw_length(tw_state_of(object));
    copy_name(c->class->name, tw_class_of(object));
    for (tw_cursor item = tw_items(tw_state_of(object));
         c->width <= MOST_ATTRIBUTES && tw_next(&item);) {
        attribute *a = &c->class->attributes[item.index];
        copy_name(a->name, tw_as_str(item.key));
        a->is_flag = tw_kind_of(item.value) == TW_VALUE_BOOL;
        c->floats[row * c->width + item.index] =
            a->is_flag ? tw_as_bool(item.value) : tw_as_float(item.value);
    }
}

static void read_stats(column *c, size_t row, tw_value value)
{
    c->kind = COLUMN_STATS;
    if (tw_request_output_stats_read(value, &c->stats[row]) &&
        !tw_is_set(c->stats[row].cached_tokens_details))
        c->stats[row].cached_tokens_details = (tw_value){0};
}

/* A value that is misread here shows when the batch is compared with its frame. */
static void read_cell(column *c, size_t row, tw_value value)
{
    switch (tw_kind_of(value)) {
    case TW_VALUE_NONE:
        c->kind = COLUMN_NONES;
        break;
    case TW_VALUE_BOOL:
        c->kind = COLUMN_BOOLS;
        c->bools[row] = tw_as_bool(value);
        break;
    case TW_VALUE_INT:
        c->kind = COLUMN_INTS;
        c->ints[row] = tw_as_int(value);
        break;
    case TW_VALUE_STR:
        c->kind = COLUMN_TEXTS;
        c->texts[row] = tw_as_str(value);
        break;
    case TW_VALUE_ARRAY:
        c->kind = COLUMN_TOKEN_LISTS;
        c->tokens[row] = tw_as_tokens(value);
        break;
    case TW_VALUE_LIST:
        read_numbers(c, row, value);
        break;
    case TW_VALUE_OBJECT:
        read_object(c, row, value);
        break;
    default:
        read_stats(c, row, value);
    }
}

static bool read_column(column *c, tw_value value)
{
    bool is_tokens = tw_kind_of(value) == TW_VALUE_ARRAY;
    c->count = is_tokens ? 1 : tw_length(value);
    if (c->count == 0)
        return true;
    c->cells = calloc(c->count, sizeof *c->stats); /* the largest kind */
    c->class = calloc(1, sizeof *c->class);
    if (!c->cells || !c->class)
        return false;
    if (is_tokens) {
        c->kind = COLUMN_TOKENS;
        c->tokens[0] = tw_as_tokens(value);
        return true;
    }
    for (tw_cursor cell = tw_items(value); tw_next(&cell);)
        read_cell(c, cell.index, cell.value);
    return c->width <= MOST_ATTRIBUTES;
}

batch *batch_read(const tw_schema *schema, tw_span frame, tw_error *error)
{
    batch *b = calloc(1, sizeof *b);
    if (!b)
        return NULL;
    b->source = tw_decode(schema, frame.data, frame.size, error);
    bool ok = b->source && tw_length(tw_root(b->source)) <= MOST_COLUMNS;
    for (tw_cursor field = tw_items(tw_root(b->source)); ok && tw_next(&field); b->count++) {
        b->columns[b->count].field = field.field;
        ok = read_column(&b->columns[b->count], field.value);
    }
    if (ok && tw_message_check(b->source, error))
        return b;
    batch_free(b);
    return NULL;
}

void batch_free(batch *b)
{
    if (!b)
        return;
    for (size_t i = 0; i < b->count; i++) {
        free(b->columns[i].cells);
        free(b->columns[i].class);
    }
    tw_message_free(b->source);
    free(b);
}
