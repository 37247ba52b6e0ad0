#include "wire/cursor.h"

#include <stdlib.h>

#include "base/stack.h"

#define MALFORMED(r, ...) TW_READER_FAIL(r, TW_ERR_MALFORMED, __VA_ARGS__)

/* tw_wire_cursor.place */
enum {
    OUTSIDE,
    AT_ROWS,
    AT_STATE, /* of a row that has a cell for each key */
    AT_CELLS, /* with the keys that are left in the cursor's table */
};

enum {
    /* Levels that the limit does not count: a frame's header, a buffer and its shape. */
    SPARE_LEVELS = 3,
};

bool tw_read_table(tw_reader *r, tw_table *table)
{
    tw_token keys;
    if (!tw_expect_name(r, "a class's name", &table->class_name) ||
        !tw_expect(r, TW_ARRAY, "a table's keys", &keys))
        return false;
    const uint8_t *first = r->pos;
    for (size_t i = 0; i < keys.count; i++) {
        if (!tw_expect_name(r, "a table's key", &table->keys))
            return false;
    }
    table->key_count = keys.count;
    table->keys = (tw_span){first, (size_t)(r->pos - first)};
    return true;
}

/* Shared values */

static int by_id(const void *a, const void *b)
{
    uint64_t left = ((const tw_shared *)a)->id, right = ((const tw_shared *)b)->id;
    return (left > right) - (left < right);
}

static bool read_id(tw_reader *r, uint64_t *id)
{
    return tw_expect_uint(r, UINT32_MAX, "a shared value's id", id);
}

/* Reads the id of a `shared` or `ref` form. A `ref` only points back, so it makes no cycle. */
static tw_shared *find_shared(tw_wire_cursor *c, tw_form form)
{
    const tw_index *index = c->index;
    tw_shared key;
    if (!read_id(&c->in, &key.id))
        return NULL;
    tw_shared *found =
        index->shared ? bsearch(&key, index->shared, index->shared_count, sizeof key, by_id) : NULL;
    if (found && (form == TW_FORM_SHARED || found->value))
        return form == TW_FORM_SHARED ? found : found->value;
    if (index->shared)
        (void)MALFORMED(&c->in, "shared value %" PRIu64 " is used before its end, or never defined",
                        key.id);
    else /* a router trusts the header */
        (void)MALFORMED(&c->in, "the frame has shared values, and its header says otherwise");
    return NULL;
}

/* Items */

/* The exact limit is for whoever reads the values. This only bounds the recursion, and allows for
 * an object and its state, which take two levels here and may take one there. */
static TW_COLD bool can_go_deeper(const tw_wire_cursor *c, unsigned depth)
{
    if (depth > 2 * c->index->max_depth + SPARE_LEVELS)
        return TW_READER_FAIL(&c->in, TW_ERR_LIMIT, "values nest deeper than the limit of %u",
                              c->index->max_depth);
    return tw_check_stack(c->in.error);
}

unsigned tw_cursor_limit_within(unsigned levels)
{
    return levels > TW_UNCHECKED_LEVELS ? (levels - SPARE_LEVELS) / 2 : 0;
}

static bool open_inside(const tw_wire_cursor *c, tw_item *item, size_t count, uint8_t place)
{
    item->inside = *c;
    item->inside.left = count;
    item->inside.place = place;
    item->inside.undeclared = item->undeclared;
    item->inside.depth++;
    return item->inside.depth <= TW_UNCHECKED_LEVELS || can_go_deeper(c, item->inside.depth);
}

static bool open_row(tw_wire_cursor *c, tw_item *item, tw_form form)
{
    bool has_cells = form == TW_FORM_NONE && item->token.family == TW_ARRAY;
    if (has_cells ? item->token.count != c->table.key_count : form != TW_FORM_ANY)
        return MALFORMED(&c->in, "a row does not match the keys of its table");
    item->form = TW_FORM_OBJECT;
    item->name = c->table.class_name;
    return open_inside(c, item, 1, has_cells ? AT_STATE : OUTSIDE);
}

static bool open_form(tw_wire_cursor *c, tw_item *item, const tw_form_head *head)
{
    item->form = head->form;
    item->undeclared = true;
    size_t count = head->count;
    if (tw_form_holds_bytes(head->form)) {
        bool ok = tw_expect(&c->in, TW_BIN, "this form's item", &item->token);
        item->token.family = head->form == TW_FORM_TEXT ? TW_STR : TW_BIN;
        return ok;
    }
    if (head->form == TW_FORM_TABLE) {
        tw_table table;
        if (!tw_read_table(&c->in, &table) || !open_inside(c, item, count - 2, AT_ROWS))
            return false;
        item->name = table.class_name;
        item->inside.table = table;
        return true;
    }
    item->fingerprint = head->fingerprint;
    bool has_name = head->form == TW_FORM_OBJECT || head->fingerprint;
    if ((has_name && !tw_expect_name(&c->in, "a class's name", &item->name)) ||
        !open_inside(c, item, count - has_name, OUTSIDE))
        return false;
    item->inside.undeclared = !head->fingerprint && !tw_item_buffer_kind(item);
    return true;
}

static bool read_value(tw_wire_cursor *c, tw_item *item, tw_form wrapper);

static TW_NOINLINE bool follow(const tw_wire_cursor *c, tw_item *item)
{
    tw_wire_cursor there = tw_cursor_at(c->index, item->shared->at, 1, c->in.error);
    there.depth = c->depth;
    there.table = item->shared->row_of;
    there.place = there.table.class_name.data ? AT_ROWS : OUTSIDE;
    item->elsewhere = true;
    return read_value(&there, item, TW_FORM_SHARED);
}

/* An `any`, `shared` or `ref` form. These add no level, so they cannot wrap each other without end:
 * the most is an `any` form around a `shared` form around a `ref`. */
static bool unwrap(tw_wire_cursor *c, tw_item *item, tw_form form, tw_form wrapper)
{
    if (form != TW_FORM_REF && (wrapper == TW_FORM_SHARED || wrapper == form))
        return MALFORMED(&c->in, "a wrapped value cannot be wrapped again");
    item->undeclared = true;
    if (form != TW_FORM_ANY) {
        item->shared = find_shared(c, form);
        if (!item->shared)
            return false;
    }
    if (form == TW_FORM_SHARED)
        item->defined = item->shared;
    return form == TW_FORM_REF ? follow(c, item) : read_value(c, item, form);
}

static bool read_value(tw_wire_cursor *c, tw_item *item, tw_form wrapper)
{
    const uint8_t *start = c->in.pos;
    tw_form_head head;
    if (!tw_read_head(&c->in, &item->token, &head))
        return false;
    const tw_family family = item->token.family;
    if (head.form == TW_FORM_SHARED || head.form == TW_FORM_REF ||
        (head.form == TW_FORM_ANY && c->place != AT_ROWS))
        return unwrap(c, item, head.form, wrapper);
    if (c->place == AT_ROWS && family != TW_NIL)
        return open_row(c, item, head.form);

    bool ok = true;
    if (head.form != TW_FORM_NONE)
        ok = open_form(c, item, &head);
    else if (family == TW_ARRAY || family == TW_MAP)
        ok = open_inside(c, item, item->token.count << (family == TW_MAP), OUTSIDE);
    else if (family == TW_EXT && item->token.ext_type == TW_NATIVE_EXT)
        ok = MALFORMED(&c->in,
                       "a form's marker cannot stand for a value"); /* a copy might open with it */
    if (head.form != TW_FORM_TABLE)
        item->head = (tw_span){start, (size_t)(c->in.pos - start)};
    return ok;
}

static TW_NOINLINE bool read_key(tw_wire_cursor *c, tw_item *item)
{
    tw_reader keys = tw_reader_of(c->table.keys, c->in.error);
    bool ok = tw_read(&keys, &item->token);
    item->head = (tw_span){keys.start, tw_reader_offset(&keys)};
    c->table.keys = (tw_span){keys.pos, tw_reader_left(&keys)};
    return ok;
}

bool tw_enter(tw_wire_cursor *c, tw_item *item)
{
    item->form = TW_FORM_NONE;
    item->undeclared = c->undeclared;
    item->elsewhere = false;
    item->name = item->head = (tw_span){0};
    item->fingerprint = item->inside.left = 0;
    item->shared = item->defined = NULL;
    c->left--;
    if (c->place == AT_STATE) {
        item->token = (tw_token){TW_MAP, .count = c->table.key_count};
        return open_inside(c, item, 2 * c->table.key_count, AT_CELLS);
    }
    return c->place == AT_CELLS && c->left % 2 ? read_key(c, item)
                                               : read_value(c, item, TW_FORM_NONE);
}

bool tw_leave(tw_wire_cursor *c, const tw_item *item)
{
    if (item->elsewhere || (item->token.family != TW_ARRAY && item->token.family != TW_MAP))
        return true;
    const tw_wire_cursor *inside = &item->inside;
    size_t unread = inside->place == AT_CELLS   ? (inside->left + 1) / 2
                    : inside->place == AT_STATE ? inside->left * inside->table.key_count
                                                : inside->left;
    c->in = inside->in;
    return unread == 0 || tw_skip(&c->in, unread);
}

bool tw_pass(tw_wire_cursor *c)
{
    tw_item item;
    if (c->place != OUTSIDE) /* a table implies values that have no bytes of their own */
        return tw_take(c, &item);
    c->left--;
    return tw_skip(&c->in, 1);
}

tw_buffer_kind tw_item_buffer_kind(const tw_item *item)
{
    if (item->token.family == TW_EXT && tw_is_buffer_ext(&item->token))
        return (tw_buffer_kind)item->token.ext_type;
    bool is_form = item->form >= TW_FORM_ARRAY && item->form <= TW_FORM_NDARRAY;
    return is_form ? tw_buffer_of_form(item->form) : TW_BUFFER_NONE;
}

bool tw_item_buffer(const tw_item *item, tw_buffer_kind kind, tw_buffer *buffer, tw_error *error)
{
    tw_reader r = item->token.family == TW_EXT ? tw_reader_of(item->head, error) : item->inside.in;
    r.error = error;
    return item->token.family == TW_EXT ? tw_read_buffer_ext(&r, &item->token, buffer)
                                        : tw_read_buffer(&r, kind, item->inside.left, buffer);
}

tw_span tw_text_in(const tw_index *index, const uint8_t *at)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_wire_cursor c = tw_cursor_at(index, at, 1, &ignored);
    tw_item item;
    return tw_enter(&c, &item) && item.token.family == TW_STR ? item.token.bytes : (tw_span){0};
}

/* The index */

bool tw_measure(tw_wire_cursor *c, tw_expanded_size *size)
{
    tw_item item;
    if (!tw_enter(c, &item))
        return false;
    tw_expanded_size own = {1, item.head.data ? item.head.size : TW_MAX_HEAD + item.name.size};
    if (item.elsewhere)
        own = item.shared->size;
    while (!item.elsewhere && item.inside.left > 0) {
        if (!tw_measure(&item.inside, &own))
            return false;
    }
    if (item.defined) {
        item.defined->value = item.shared;
        item.defined->row_of = c->place == AT_ROWS ? c->table : (tw_table){0};
        item.defined->size = own;
    }
    tw_add_size(size, own);
    return tw_leave(c, &item);
}

static bool list_shared(tw_index *index, tw_arena *arena, tw_error *error)
{
    size_t capacity = 0;
    tw_reader r = tw_reader_of(index->frame, error);
    do {
        if (index->shared_count == capacity) {
            capacity = 2 * capacity + 8;
            tw_shared *grown = tw_arena_alloc(arena, capacity, sizeof *grown);
            if (!grown)
                return TW_NO_MEMORY(error);
            for (size_t i = 0; i < index->shared_count; i++)
                grown[i] = index->shared[i];
            index->shared = grown;
        }
        tw_shared *next = &index->shared[index->shared_count];
        if (tw_find_form(&r, TW_FORM_SHARED) && read_id(&r, &next->id)) {
            next->at = r.pos;
            index->shared_count++;
        }
    } while (tw_reader_left(&r) > 0 && error->status == TW_OK);
    return error->status == TW_OK;
}

bool tw_index_frame(tw_index *index, tw_span frame, tw_limits limits, tw_arena *arena,
                    tw_error *error)
{
    *index = (tw_index){.frame = frame, .max_depth = limits.max_depth};
    if (!(tw_frame_flags(frame) & TW_FLAG_SHARED))
        return true;
    if (!list_shared(index, arena, error))
        return false;
    qsort(index->shared, index->shared_count, sizeof *index->shared, by_id);
    for (size_t i = 1; i < index->shared_count; i++) {
        if (index->shared[i].id == index->shared[i - 1].id)
            return TW_FAIL(error, TW_ERR_MALFORMED, (size_t)(index->shared[i].at - frame.data),
                           "shared value %" PRIu64 " is defined twice", index->shared[i].id);
    }
    tw_wire_cursor c = tw_cursor_at(index, frame.data, 1, error);
    return tw_measure(&c, &index->size) && tw_expect_end(&c.in);
}
