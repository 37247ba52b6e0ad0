#include "message/split_shares.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    /* A level of a value takes at most an `any`, a `shared` or a `ref`, and its container. */
    FORMS_PER_LEVEL = 3,
};

typedef struct tw_shared_value {
    uint64_t id;
    const uint8_t *start, *end; /* of the value inside the form */
    tw_table_head table;        /* if the value is a row */
    size_t excerpt;             /* the last one that it went into */
} shared_value;

bool tw_read_table_head(tw_reader *r, tw_table_head *table)
{
    tw_token name, keys;
    if (!tw_expect(r, TW_STR, "a class's name", &name) ||
        !tw_expect(r, TW_ARRAY, "a table's keys", &keys))
        return false;
    const uint8_t *first = r->pos;
    for (size_t i = 0; i < keys.count; i++) {
        tw_token key;
        if (!tw_expect(r, TW_STR, "a table's key", &key))
            return false;
    }
    *table = (tw_table_head){name.bytes, keys.count, {first, (size_t)(r->pos - first)}};
    return true;
}

static bool read_head(tw_reader *r, tw_unwrapped *value)
{
    tw_form_head head;
    if (!tw_read_head(r, &value->token, &head))
        return false;
    value->form = head.form;
    value->fingerprint = head.form == TW_FORM_MESSAGE ? head.fingerprint : 0;
    if (head.form != TW_FORM_NONE)
        value->count = head.count;
    else if (value->token.family == TW_ARRAY)
        value->count = value->token.count;
    else
        value->count = value->token.family == TW_MAP ? 2 * value->token.count : 0;
    return true;
}

static bool read_id(tw_reader *r, uint64_t *id)
{
    return tw_expect_uint(r, UINT32_MAX, "a shared value's id", id);
}

static bool check_nesting(const tw_shares *shares, tw_reader *r, unsigned nesting)
{
    return nesting <= shares->max_nesting ||
           TW_READER_FAIL(r, TW_ERR_LIMIT, "values nest deeper than the limit");
}

/* The index */

static bool count_shared(tw_reader r, size_t *count)
{
    for (tw_unwrapped value; tw_reader_left(&r) > 0; *count += value.form == TW_FORM_SHARED) {
        if (!read_head(&r, &value))
            return false;
    }
    return true;
}

static bool index_value(tw_shares *shares, tw_reader *r, const tw_table_head *row_of,
                        unsigned nesting)
{
    tw_unwrapped value;
    if (!check_nesting(shares, r, nesting) || !read_head(r, &value))
        return false;

    if (value.form == TW_FORM_SHARED) {
        shared_value *shared = &shares->values[shares->count++];
        if (!read_id(r, &shared->id))
            return false;
        shared->table = row_of ? *row_of : (tw_table_head){0};
        shared->start = r->pos;
        bool ok = index_value(shares, r, row_of, nesting + 1);
        shared->end = r->pos;
        return ok;
    }

    tw_table_head table;
    bool is_table = value.form == TW_FORM_TABLE;
    bool ok = !is_table || tw_read_table_head(r, &table);
    for (size_t i = is_table ? 2 : 0; ok && i < value.count; i++)
        ok = index_value(shares, r, is_table ? &table : NULL, nesting + 1);
    return ok;
}

static int by_id(const void *a, const void *b)
{
    uint64_t left = ((const shared_value *)a)->id, right = ((const shared_value *)b)->id;
    return (left > right) - (left < right);
}

bool tw_shares_index(tw_shares *shares, tw_span frame, unsigned flags, tw_limits limits,
                     tw_arena *arena, tw_error *error)
{
    *shares = (tw_shares){.frame = frame, .max_nesting = FORMS_PER_LEVEL * limits.max_depth};
    if (!(flags & TW_FLAG_SHARED))
        return true;

    tw_reader r = tw_reader_of(frame, error);
    size_t count = 0;
    if (!count_shared(r, &count))
        return false;
    shares->values = tw_arena_alloc(arena, count, sizeof *shares->values);
    if (!shares->values)
        return TW_FAIL(error, TW_ERR_MEMORY, 0, "no memory for %zu shared values", count);
    if (!index_value(shares, &r, NULL, 0))
        return false;

    qsort(shares->values, shares->count, sizeof *shares->values, by_id);
    for (size_t i = 1; i < shares->count; i++) {
        if (shares->values[i].id == shares->values[i - 1].id)
            return TW_FAIL(error, TW_ERR_MALFORMED, 0, "shared value %" PRIu64 " is defined twice",
                           shares->values[i].id);
    }
    return true;
}

/* Reads the id of a `shared` or `ref` form. References only point back, so they make no cycle. */
static shared_value *find_shared(const tw_shares *shares, tw_reader *r, tw_form form)
{
    shared_value key;
    if (!read_id(r, &key.id))
        return NULL;
    shared_value *found =
        shares->count ? bsearch(&key, shares->values, shares->count, sizeof key, by_id) : NULL;
    if (found && (form == TW_FORM_SHARED || found->end < r->pos))
        return found;
    tw_error_set(r->error, TW_ERR_MALFORMED, tw_reader_offset(r),
                 "shared value %" PRIu64 " is used before its end, or never defined", key.id);
    return NULL;
}

/* Reading */

bool tw_unwrap(const tw_shares *shares, tw_reader *r, tw_unwrapped *value)
{
    value->wrapped = value->elsewhere = false;
    for (unsigned i = 0; i < FORMS_PER_LEVEL; i++) {
        if (!read_head(r, value))
            return false;
        if (value->form == TW_FORM_SHARED || value->form == TW_FORM_REF) {
            tw_reader ahead = *r;
            const shared_value *shared = find_shared(shares, &ahead, value->form);
            if (!shared || shared->table.class_name.data)
                return shared != NULL;
            value->elsewhere |= value->form == TW_FORM_REF;
            *r = tw_shares_reader(shares, shared->start, r->error);
        } else if (value->form != TW_FORM_ANY) {
            return true;
        }
        value->wrapped = true;
    }
    return TW_READER_FAIL(r, TW_ERR_MALFORMED, "a wrapped value cannot be wrapped again");
}

tw_span tw_text_at(const tw_shares *shares, const uint8_t *position)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader r = tw_shares_reader(shares, position, &ignored);
    tw_unwrapped value;
    if (!tw_unwrap(shares, &r, &value))
        return (tw_span){0};
    bool is_text = value.form == TW_FORM_TEXT ? tw_expect(&r, TW_BIN, "text", &value.token)
                                              : value.token.family == TW_STR;
    return is_text ? value.token.bytes : (tw_span){0};
}

/* Copying */

typedef struct copier {
    tw_shares *shares;
    tw_writer *out;
    unsigned nesting;
} copier;

/* `wrapped` says that an `any` or `shared` form has just been opened for this value. */
static bool copy_value(copier *c, tw_reader *r, const tw_table_head *row_of, bool wrapped);

static bool copy_shared(copier *c, tw_reader *r, tw_form form)
{
    shared_value *shared = find_shared(c->shares, r, form);
    if (!shared)
        return false;
    if (form == TW_FORM_SHARED)
        r->pos = shared->end;

    bool first_use = shared->excerpt != c->shares->excerpt;
    tw_write_form(c->out, first_use ? TW_FORM_SHARED : TW_FORM_REF, first_use ? 2 : 1);
    tw_write_uint(c->out, shared->id);
    if (!first_use)
        return true;
    shared->excerpt = c->shares->excerpt;
    c->shares->used = true;
    tw_reader inside = tw_shares_reader(c->shares, shared->start, r->error);
    return copy_value(c, &inside, shared->table.class_name.data ? &shared->table : NULL, true);
}

static bool copy_row(copier *c, tw_reader *r, const tw_table_head *table, const tw_unwrapped *row)
{
    tw_write_form(c->out, TW_FORM_OBJECT, 2);
    tw_write_str(c->out, table->class_name);
    if (row->form == TW_FORM_ANY)
        return copy_value(c, r, NULL, false);
    if (row->token.family != TW_ARRAY || row->form != TW_FORM_NONE ||
        row->count != table->key_count)
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "a row does not match the keys of its table");

    tw_write_length(c->out, TW_MAP, row->count);
    tw_reader keys = tw_reader_of(table->keys, r->error);
    bool ok = true;
    for (size_t i = 0; ok && i < row->count; i++)
        ok = copy_value(c, &keys, NULL, false) && copy_value(c, r, NULL, false);
    return ok;
}

static bool copy_table(copier *c, tw_reader *r, size_t rows, bool wrapped)
{
    if (!wrapped) /* or a declared type could take the list for one of its own */
        tw_write_form(c->out, TW_FORM_ANY, 1);
    tw_write_length(c->out, TW_ARRAY, rows);
    tw_table_head table;
    bool ok = tw_read_table_head(r, &table);
    for (size_t i = 0; ok && i < rows; i++)
        ok = copy_value(c, r, &table, false);
    return ok;
}

static bool copy_value(copier *c, tw_reader *r, const tw_table_head *row_of, bool wrapped)
{
    const uint8_t *start = r->pos;
    tw_unwrapped value;
    if (!check_nesting(c->shares, r, c->nesting) || !read_head(r, &value))
        return false;

    bool ok = true;
    c->nesting++;
    if (value.form == TW_FORM_SHARED || value.form == TW_FORM_REF) {
        ok = copy_shared(c, r, value.form);
    } else if (row_of && value.token.family != TW_NIL) {
        ok = copy_row(c, r, row_of, &value);
    } else if (value.form == TW_FORM_TABLE) {
        ok = copy_table(c, r, value.count - 2, wrapped);
    } else {
        tw_write_raw(c->out, (tw_span){start, (size_t)(r->pos - start)});
        for (size_t i = 0; ok && i < value.count; i++)
            ok = copy_value(c, r, NULL, value.form == TW_FORM_ANY);
    }
    c->nesting--;
    return ok && c->out->error->status == TW_OK;
}

bool tw_excerpt_copy(tw_shares *shares, tw_reader *r, const tw_table_head *table, tw_writer *w)
{
    return copy_value(&(copier){shares, w, 0}, r, table, false);
}
