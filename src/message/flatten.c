#include "message/flatten.h"

#include "wire/share_tree.h"

/* A shared value, by its place in the output. */
typedef struct share {
    size_t start, size;
} share;

typedef struct table {
    tw_span class_name;
    tw_reader keys;
    size_t key_count;
} table;

typedef struct flattener {
    tw_reader in;
    tw_writer *out;
    size_t levels_left;
    tw_share_tree shares;
} flattener;

/* With a table, the value is a row of it. */
static bool copy_value(flattener *f, const table *row_of);

static bool copy_shared(flattener *f, const table *row_of)
{
    const size_t start = tw_writer_size(f->out);
    share *s = tw_share_begin(&f->shares, &f->in, sizeof *s);
    if (!s || !copy_value(f, row_of))
        return false;
    *s = (share){start, tw_writer_size(f->out) - start};
    return tw_share_end(&f->shares, &f->in, s);
}

static bool copy_ref(flattener *f)
{
    const share *s = tw_share_find(&f->shares, &f->in);
    if (s && tw_reserve(f->out, s->size)) /* first, since it may move the output */
        tw_write_raw(f->out, (tw_span){f->out->start + s->start, s->size});
    return s != NULL;
}

static bool copy_values(flattener *f, const table *rows_of, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!copy_value(f, rows_of))
            return false;
    }
    return true;
}

static bool copy_table(flattener *f, size_t rows)
{
    tw_token name, keys, key;
    if (!tw_expect(&f->in, TW_STR, "a class name", &name) ||
        !tw_expect(&f->in, TW_ARRAY, "a table's keys", &keys))
        return false;
    const table t = {name.bytes, f->in, keys.count};
    for (size_t i = 0; i < keys.count; i++) {
        if (!tw_expect(&f->in, TW_STR, "a table's key", &key))
            return false;
    }
    tw_write_length(f->out, TW_ARRAY, rows);
    return copy_values(f, &t, rows);
}

static bool copy_row(flattener *f, const table *t, const tw_token *token, tw_form form)
{
    bool is_keyed = form == TW_FORM_NONE && token->family == TW_ARRAY;
    if (is_keyed ? token->count != t->key_count : form != TW_FORM_ANY)
        return TW_READER_FAIL(&f->in, TW_ERR_MALFORMED, "a row does not fit its table");
    tw_write_form(f->out, TW_FORM_OBJECT, 2);
    tw_write_str(f->out, t->class_name);
    if (!is_keyed)
        return copy_value(f, NULL);

    tw_write_length(f->out, TW_MAP, t->key_count);
    tw_reader keys = t->keys;
    for (size_t i = 0; i < t->key_count; i++) {
        tw_token key;
        if (!tw_expect(&keys, TW_STR, "a table's key", &key))
            return false;
        tw_write_str(f->out, key.bytes);
        if (!copy_value(f, NULL))
            return false;
    }
    return true;
}

static bool copy_next(flattener *f, const table *row_of)
{
    const uint8_t *start = f->in.pos;
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(&f->in, &token, &head))
        return false;
    if (head.form == TW_FORM_SHARED)
        return copy_shared(f, row_of);
    if (head.form == TW_FORM_REF)
        return copy_ref(f);
    if (row_of && token.family != TW_NIL)
        return copy_row(f, row_of, &token, head.form);
    if (head.form == TW_FORM_TABLE)
        return copy_table(f, head.count - 2);
    /* Unwrapped at the start of an array, it would turn the array into a form. */
    if (token.family == TW_EXT && token.ext_type == TW_NATIVE_EXT)
        return TW_READER_FAIL(&f->in, TW_ERR_MALFORMED, "a form's marker cannot stand for a value");

    tw_write_raw(f->out, (tw_span){start, (size_t)(f->in.pos - start)});
    if (token.family == TW_MAP)
        return copy_values(f, NULL, 2 * token.count);
    return token.family != TW_ARRAY || copy_values(f, NULL, head.form ? head.count : token.count);
}

static bool copy_value(flattener *f, const table *row_of)
{
    if (f->levels_left == 0)
        return TW_READER_FAIL(&f->in, TW_ERR_LIMIT, "values nest deeper than the limit");
    f->levels_left--;
    bool ok = copy_next(f, row_of) && f->in.error->status == TW_OK;
    f->levels_left++;
    return ok;
}

void tw_flatten(tw_span frame, unsigned max_depth, tw_writer *w)
{
    /* This only bounds the recursion; the validator applies the limit itself. Each level can be an
     * any form, a shared form and a container, and a buffer has levels of its own. */
    flattener f = {tw_reader_of(frame, w->error), w, .levels_left = 3 * ((size_t)max_depth + 2)};
    if (copy_value(&f, NULL))
        (void)tw_expect_end(&f.in);
    tw_share_tree_reset(&f.shares);
}
