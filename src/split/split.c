#include "split/split.h"

#include <inttypes.h>

#include "schema/fingerprint.h"
#include "schema/schema.h"
#include "wire/copy.h"
#include "wire/permuted.h"

typedef enum column_kind {
    COLUMN_CONSTANT,
    COLUMN_LIST,
    COLUMN_BUFFER,
    COLUMN_DICT,
    COLUMN_OPAQUE, /* it has rows, but we cannot tell where they are */
} column_kind;

typedef struct tw_split_column {
    column_kind kind;
    tw_span value; /* all of it, as it stands in the frame */
    bool wrapped;  /* its items are undeclared values, whatever the field's type */
    bool stacked;  /* a buffer that stood in a list of one */
    tw_form form;  /* that it had, and keeps */
    size_t count;  /* of cells, of rows in a buffer, or of keys and values */
    union {
        const uint8_t **cells; /* where each starts, and where the last one ends */
        tw_buffer *buffer;
        struct tw_split_column *entries; /* keys and values by turns */
    };
    const tw_wire_cursor *rows; /* of a table */
} column;

/* Opening */

typedef struct opener {
    tw_split *split;
    tw_arena *arena;
    tw_error *error;
    uint64_t allowance; /* for the work that the frame's own bytes do not pay for */
} opener;

static bool spend(opener *o, uint64_t values)
{
    if (values > o->allowance)
        return TW_FAIL(o->error, TW_ERR_LIMIT, 0,
                       "the batch's columns expand past the limit of %" PRIu64 " values",
                       tw_expansion_limit(o->split->index.frame.size));
    o->allowance -= values;
    return true;
}

static void *allocate(opener *o, size_t count, size_t item_size)
{
    void *memory = tw_arena_alloc(o->arena, count, item_size);
    if (!memory)
        tw_error_set(o->error, TW_ERR_MEMORY, 0, "no memory to index %zu values", count);
    return memory;
}

static bool open_list(opener *o, tw_wire_cursor *items, column *c)
{
    c->kind = COLUMN_LIST;
    if (c->form == TW_FORM_TABLE) {
        tw_wire_cursor *rows = allocate(o, 1, sizeof *rows);
        if (!rows)
            return false;
        *rows = *items;
        c->rows = rows;
    }
    const uint8_t **cells = c->cells = (const uint8_t **)allocate(o, c->count + 1, sizeof *cells);
    if (!cells)
        return false;
    tw_reader *r = &items->in;
    for (size_t i = 0, count = c->count; i < count; i++) {
        cells[i] = r->pos;
        if (!tw_skip_inline(r, 1))
            return false;
    }
    cells[c->count] = r->pos;
    items->left = 0;
    return true;
}

static bool open_rows_of_buffer(column *c)
{
    c->kind = c->buffer->ndim > 0 ? COLUMN_BUFFER : COLUMN_CONSTANT;
    c->count = c->buffer->ndim > 0 ? c->buffer->shape[0] : 0;
    return true;
}

static bool open_buffer(opener *o, const tw_item *value, tw_buffer_kind kind, column *c)
{
    c->buffer = allocate(o, 1, sizeof *c->buffer);
    if (!c->buffer || !tw_item_buffer(value, kind, c->buffer, o->error))
        return false;
    if (value->token.family == TW_EXT)
        c->form = tw_form_of_buffer(kind);
    return open_rows_of_buffer(c);
}

/* The rows of a permuted buffer are cut from a copy in C order. Any other object is a constant. */
static TW_NOINLINE bool open_object(opener *o, const tw_item *object, column *c)
{
    const tw_buffer_kind kind = tw_buffer_of_class(object->name);
    tw_permuted value;
    if (kind == TW_BUFFER_NONE || !tw_read_permuted(object->inside, kind, &value))
        return true;
    c->buffer = spend(o, value.data.data.size) ? allocate(o, 1, sizeof *c->buffer) : NULL;
    if (!c->buffer)
        return false;
    c->form = tw_form_of_buffer(kind);
    return tw_unpermute(&value, o->arena, c->buffer) ? open_rows_of_buffer(c)
                                                     : TW_NO_MEMORY(o->error);
}

/* `declared` is NULL where no type is. */
static bool open_column(opener *o, tw_wire_cursor *values, const tw_type *declared, bool is_field,
                        column *c);

static bool open_dict(opener *o, tw_wire_cursor *pairs, const tw_type *values, column *c)
{
    c->kind = COLUMN_DICT;
    c->entries = allocate(o, c->count, sizeof *c->entries);
    for (size_t i = 0; c->entries && i < c->count; i += 2) {
        const uint8_t *start = pairs->in.pos;
        tw_item key;
        if (!tw_take(pairs, &key))
            return false;
        c->entries[i].value = (tw_span){start, (size_t)(pairs->in.pos - start)};
        if (!open_column(o, pairs, values, false, &c->entries[i + 1]))
            return false;
    }
    return c->entries != NULL;
}

static bool open_contents(opener *o, tw_item *value, const tw_type *declared, bool is_field,
                          column *c)
{
    const tw_type *owner =
        value->undeclared || !declared ? NULL : declared->owner[value->token.family];
    const tw_kind kind = owner && owner->kind != TW_KIND_WRAPPED ? owner->kind : TW_KIND_ANY;
    if (tw_item_is_sequence(value) &&
        (kind == TW_KIND_ANY || kind == TW_KIND_LIST || kind == TW_KIND_TUPLE))
        return open_list(o, &value->inside, c);
    if (kind >= TW_KIND_ARRAY && kind <= TW_KIND_NDARRAY)
        return open_buffer(o, value, tw_buffer_of_kind(kind), c);
    if (tw_item_buffer_kind(value))
        return open_buffer(o, value, tw_item_buffer_kind(value), c);
    if (value->token.family == TW_MAP && is_field && kind != TW_KIND_RECORD)
        return open_dict(o, &value->inside, owner ? owner->members[1].type : NULL, c);
    if (value->form == TW_FORM_OBJECT)
        return open_object(o, value, c);
    if (value->form == TW_FORM_PICKLE)
        c->kind = COLUMN_OPAQUE;
    return true;
}

static bool open_column(opener *o, tw_wire_cursor *values, const tw_type *declared, bool is_field,
                        column *c)
{
    const uint8_t *start = values->in.pos;
    if (start < values->in.end && *start == TW_MP_NIL) { /* as most fields are */
        *c = (column){.value = {values->in.pos++, 1}};
        values->left--;
        return true;
    }
    tw_item value;
    if (!tw_enter(values, &value))
        return false;
    *c = (column){.wrapped = value.undeclared && !values->undeclared,
                  .form = value.form,
                  .count = value.inside.left};
    if ((value.elsewhere && !spend(o, value.shared->size.values)) ||
        !open_contents(o, &value, declared, is_field, c) || !tw_leave(values, &value))
        return false;
    c->value = (tw_span){start, (size_t)(values->in.pos - start)};
    return true;
}

/* Turns a list of one buffer into that buffer. */
static bool open_stack(opener *o, const tw_type *declared, column *c)
{
    const tw_type *list = c->wrapped ? NULL : declared->owner[TW_ARRAY];
    const tw_type *item = list && list->kind == TW_KIND_LIST ? list->members[0].type : NULL;
    tw_wire_cursor first = tw_cursor_at(&o->split->index, c->cells[0], 1, o->error);
    if (!open_column(o, &first, item, false, c))
        return false;
    c->stacked = true;
    if (c->kind != COLUMN_BUFFER)
        c->kind = COLUMN_OPAQUE;
    return true;
}

static bool open_offsets(opener *o)
{
    tw_split *s = o->split;
    const column *flat = &s->columns[s->layout.flat], *offsets = &s->columns[s->layout.offsets];
    const char *name = (const char *)s->layout.type->members[s->layout.offsets].name.data;
    bool has_items = flat->kind == COLUMN_LIST ||
                     (flat->kind == COLUMN_BUFFER && flat->count <= s->index.frame.size);
    if (!has_items || offsets->kind != COLUMN_LIST || offsets->count <= s->rows)
        return TW_FAIL(o->error, TW_ERR_MALFORMED, 0, "%s must be %zu offsets into a sequence",
                       name, s->rows + 1);

    s->offsets = allocate(o, s->rows + 1, sizeof *s->offsets);
    s->flat_picks = allocate(o, flat->count, sizeof *s->flat_picks);
    if (!s->offsets || !s->flat_picks)
        return false;
    tw_reader r = tw_cursor_at(&s->index, offsets->cells[0], 0, o->error).in;
    for (size_t i = 0, last = 0; i <= s->rows; i++) {
        tw_token token;
        if (!tw_read(&r, &token) || token.family != TW_INT || token.u < last ||
            token.u > flat->count)
            return TW_READER_FAIL(&r, TW_ERR_MALFORMED, "%s must rise from 0 to at most %zu", name,
                                  flat->count);
        s->offsets[i] = last = token.u;
    }
    return true;
}

/* Settles what could not be known before the number of rows was. */
static bool fit_to_rows(opener *o)
{
    tw_split *s = o->split;
    const tw_split_layout *layout = &s->layout;
    for (size_t i = 0; i < layout->type->count; i++) {
        column *c = &s->columns[i];
        if (c->kind == COLUMN_DICT && !spend(o, c->count / 2 * s->rows)) /* gaps become nils */
            return false;
        if (i == layout->flat || c->kind != COLUMN_LIST)
            continue;
        if (i == layout->stacked && c->count == 1 && s->rows > 1) {
            if (!open_stack(o, layout->type->members[i].type, c))
                return false;
        } else {
            s->ragged |= c->count > 0 && c->count < s->rows;
        }
    }
    return s->rows == 0 || layout->flat == TW_SPLIT_NO_FIELD || open_offsets(o);
}

bool tw_split_open(tw_split *split, const tw_split_layout *layout, tw_span frame, tw_limits limits,
                   tw_arena *arena, tw_error *error)
{
    const tw_type *type = layout->type;
    *split = (tw_split){.layout = *layout};
    tw_wire_cursor whole = {tw_reader_of(frame, error), 1, .index = &split->index};
    tw_item batch;
    if (!tw_index_frame(&split->index, frame, limits, arena, error) ||
        !tw_check_expansion(split->index.size, frame.size, error) || !tw_enter(&whole, &batch))
        return false;
    if (!batch.fingerprint || batch.head.data != frame.data)
        return TW_FAIL(error, TW_ERR_MALFORMED, 0, "this is not a native frame of %s",
                       type->name.data);
    if (!tw_check_layout(type, batch.inside.left, batch.fingerprint, NULL, 0, error))
        return false;
    split->name = batch.name;

    opener o = {split, arena, error, tw_expansion_limit(frame.size)};
    split->columns = allocate(&o, type->count, sizeof *split->columns);
    bool ok = split->columns != NULL;
    for (size_t i = 0; ok && i < type->count; i++)
        ok = open_column(&o, &batch.inside, type->members[i].type, true, &split->columns[i]);
    if (!ok || !tw_expect_end(&batch.inside.in))
        return false;

    const column *ids = &split->columns[layout->ids];
    if (ids->kind != COLUMN_LIST && *ids->value.data != TW_MP_NIL)
        return TW_FAIL(error, TW_ERR_MALFORMED, 0, "%s must be a list",
                       type->members[layout->ids].name.data);
    split->rows = ids->count;
    return fit_to_rows(&o);
}

tw_span tw_split_text(const tw_split *split, size_t field, size_t row)
{
    const column *c = &split->columns[field];
    if (c->kind != COLUMN_LIST || row >= c->count)
        return (tw_span){0};
    /* Ids and routes are short strings, and every row has one read. */
    const uint8_t *cell = c->cells[row];
    size_t head = *cell == TW_MP_STR8 ? 2 : *cell >= TW_MP_FIXSTR && *cell < TW_MP_NIL;
    return head ? (tw_span){cell + head, (size_t)(c->cells[row + 1] - cell) - head}
                : tw_text_in(&split->index, cell);
}

/* Writing */

/* Rising indexes into a column. */
typedef struct picks {
    const size_t *at;
    size_t count;
} picks;

static TW_NOINLINE bool copy_value(tw_split *s, tw_span value, const tw_wire_cursor *rows,
                                   tw_writer *w)
{
    tw_wire_cursor c = rows ? *rows : (tw_wire_cursor){.left = 1, .index = &s->index};
    c.in = tw_cursor_at(&s->index, value.data, 1, w->error).in;
    return tw_copy_to_excerpt(&c, w);
}

/* `rows` is the table's cursor if the value is a row. One byte shares nothing, but a row of no
 * cells needs its class, which a part with shared values has no table for. */
TW_INLINE bool write_value(tw_split *s, tw_span value, const tw_wire_cursor *rows, tw_writer *w)
{
    if (s->index.shared_count > 0 && (value.size > 1 || rows))
        return copy_value(s, value, rows, w);
    tw_write_raw(w, value);
    return true;
}

static tw_span cell_at(const column *c, size_t index)
{
    return (tw_span){c->cells[index], (size_t)(c->cells[index + 1] - c->cells[index])};
}

/* Flags, nils and small counts fill most columns, and take a byte each. */
static bool gather_bytes(const column *c, picks p, tw_writer *w)
{
    const uint8_t *bytes = c->cells[0];
    if (!tw_reserve(w, p.count))
        return false;
    uint8_t *out = w->pos;
    for (size_t i = 0; i < p.count; i++)
        out[i] = p.at[i] < c->count ? bytes[p.at[i]] : TW_MP_NIL;
    w->pos += p.count;
    return true;
}

static bool write_list(tw_split *s, const column *c, picks p, tw_writer *w)
{
    const tw_table *table = c->rows ? &c->rows->table : NULL;
    if (table && s->index.shared_count == 0) {
        tw_write_form(w, TW_FORM_TABLE, 2 + p.count);
        tw_write_str(w, table->class_name);
        tw_write_length(w, TW_ARRAY, table->key_count);
        tw_write_raw(w, table->keys);
    } else if (c->form == TW_FORM_TUPLE) {
        tw_write_form(w, TW_FORM_TUPLE, p.count);
    } else {
        if (c->wrapped || table)
            tw_write_form(w, TW_FORM_ANY, 1);
        tw_write_length(w, TW_ARRAY, p.count);
    }

    if (!table && (size_t)(c->cells[c->count] - c->cells[0]) == c->count)
        return gather_bytes(c, p, w);
    for (size_t i = 0; i < p.count; i++) {
        if (p.at[i] >= c->count)
            tw_write_nil(w);
        else if (!write_value(s, cell_at(c, p.at[i]), c->rows, w))
            return false;
    }
    return true;
}

static void write_buffer(const column *c, picks p, tw_writer *w)
{
    const tw_buffer *whole = c->buffer;
    const size_t row_size = c->count ? whole->data.size / c->count : 0;
    /* A receiver takes a list of one buffer for a stack only if there are several rows. */
    const size_t first_axis = c->stacked && p.count == 1;
    tw_buffer part;
    memcpy(&part, whole, offsetof(tw_buffer, shape));
    part.ndim -= first_axis;
    for (size_t axis = first_axis; axis < whole->ndim; axis++)
        part.shape[axis - first_axis] = axis == 0 ? p.count : whole->shape[axis];

    if (c->stacked)
        tw_write_length(w, TW_ARRAY, 1);
    tw_begin_buffer(w, c->form == TW_FORM_NONE ? TW_DIALECT_TUPLE : TW_DIALECT_FORM, &part);
    tw_write_length(w, TW_BIN, p.count * row_size);
    for (size_t i = 0; i < p.count; i++)
        tw_write_raw(w, (tw_span){whole->data.data + p.at[i] * row_size, row_size});
    if (whole->device.size)
        tw_write_str(w, whole->device);
}

static bool write_column(tw_split *s, const tw_member *field, const column *c, picks p,
                         tw_writer *w)
{
    switch (c->kind) {
    case COLUMN_CONSTANT:
        return write_value(s, c->value, NULL, w);
    case COLUMN_LIST:
        return write_list(s, c, p, w);
    case COLUMN_DICT:
        if (c->wrapped)
            tw_write_form(w, TW_FORM_ANY, 1);
        tw_write_length(w, TW_MAP, c->count / 2);
        for (size_t i = 0; i < c->count; i++) {
            if (!write_column(s, field, &c->entries[i], p, w))
                return false;
        }
        return true;
    case COLUMN_BUFFER:
        if (c->count != s->rows || c->buffer->pooled)
            break;
        write_buffer(c, p, w);
        return true;
    case COLUMN_OPAQUE:
        break;
    }
    return TW_FAIL(w->error, TW_ERR_UNSUPPORTED, (size_t)(c->value.data - s->index.frame.data),
                   "%s cannot be split: it is neither a list nor a buffer of %zu rows",
                   field->name.data, s->rows);
}

static bool write_flat(tw_split *s, const column *c, picks rows, tw_writer *w)
{
    picks items = {s->flat_picks, 0};
    for (size_t i = 0; i < rows.count; i++) {
        for (size_t item = s->offsets[rows.at[i]]; item < s->offsets[rows.at[i] + 1]; item++)
            s->flat_picks[items.count++] = item;
    }
    if (c->kind == COLUMN_LIST)
        return write_list(s, c, items, w);
    write_buffer(c, items, w);
    return true;
}

static void write_offsets(const tw_split *s, picks rows, tw_writer *w)
{
    tw_write_length(w, TW_ARRAY, rows.count + 1);
    tw_write_uint(w, 0);
    for (size_t i = 0, end = 0; i < rows.count; i++) {
        end += s->offsets[rows.at[i] + 1] - s->offsets[rows.at[i]];
        tw_write_uint(w, end);
    }
}

/* Whether a field has nothing for these rows. */
static bool is_absent(const column *c, picks rows)
{
    return (c->kind == COLUMN_LIST && c->count <= rows.at[0]) ||
           (c->kind == COLUMN_DICT && c->count == 0);
}

static bool write_field(tw_split *s, size_t index, picks rows, tw_writer *w)
{
    const tw_member *field = &s->layout.type->members[index];
    const column *c = &s->columns[index];
    if (index == s->layout.flat)
        return write_flat(s, c, rows, w);
    if (index == s->layout.offsets)
        write_offsets(s, rows, w);
    else if (!is_absent(c, rows))
        return write_column(s, field, c, rows, w);
    else if (field->type->open || field->type->owner[TW_NIL])
        tw_write_nil(w);
    else
        tw_write_length(w, c->kind == COLUMN_DICT ? TW_MAP : TW_ARRAY, 0);
    return true;
}

bool tw_split_write(tw_split *split, const size_t *rows, size_t count, tw_writer *w)
{
    const tw_type *type = split->layout.type;
    tw_begin_excerpt(&split->index, type->fingerprint, 1 + type->count, w);
    tw_write_str(w, split->name);
    for (size_t i = 0; i < type->count; i++) {
        if (!write_field(split, i, (picks){rows, count}, w))
            return false;
    }
    return tw_writer_finish(w);
}
