#include "codec/decoder.h"

#include "codec/decode_next.h"

bool decode_default(decoder *d, const binding *b, PyObject *record, size_t index)
{
    if (PyTuple_GET_ITEM(b->defaults, index) == Py_None)
        return walk_fail(&d->walk, "this field is required, and the frame lacks it");
    return init_field(b, record, index, decoder_result(d, default_of(b, index)));
}

/* A Struct's __post_init__ runs, as it does under pickle. A dataclass arrives as it was, with all
 * that its own has done. But msgspec sends only the fields, as does a codec that writes no layout.
 */
static bool needs_post_init(const decoder *d, const binding *b)
{
    return !b->other_slots || !d->native || (d->walk.core->describes && !d->layout.size);
}

PyObject *finish_record(decoder *d, step *s, PyObject *record, bool ok)
{
    const binding *b = binding_of(s->record);
    s->index = -1;
    if (ok && b->post_init && needs_post_init(d, b)) {
        PyObject *result = decoder_result(d, PyObject_CallOneArg(b->post_init, record));
        ok = result != NULL;
        Py_XDECREF(result);
    }
    walk_leave(&d->walk);
    if (!ok)
        Py_CLEAR(record);
    return record;
}

/* Says, in the current error, that the sender's record has another number of fields. */
static void blame_layout(decoder *d, const tw_type *type, size_t count)
{
    if (!PyErr_ExceptionMatches(d->walk.error_type))
        return;
    PyObject *error = take_exception();
    PyErr_Format(d->walk.error_type,
                 "%S; the layouts differ: the sender's %s has %zu fields, and ours has %zu", error,
                 type->name.data, count, type->count);
    PyObject *longer = take_exception();
    PyException_SetCause(longer, PyException_GetCause(error));
    restore_exception(longer);
    Py_DECREF(error);
}

/* A stock sender may leave out defaults at the end, or be of a release that has added fields. */
static bool bridge_layouts(decoder *d, step *s, PyObject *record, size_t count)
{
    const tw_type *type = s->record;
    const binding *b = binding_of(type);
    s->index = -1;
    if (d->native || (count > type->count && type->forbids_unknown))
        return walk_fail(&d->walk, "wrong number of fields");
    if (count > type->count)
        return tw_skip(&d->in, count - type->count) || decoder_fail(d);
    bool ok = true;
    for (size_t i = count; ok && i < type->count; i++) {
        s->index = (Py_ssize_t)i;
        ok = decode_default(d, b, record, i);
    }
    return ok;
}

PyObject *decode_fields(decoder *d, const tw_type *type, size_t count)
{
    if (TW_UNLIKELY(type->match))
        return decode_mapped_fields(d, type, count, false);
    const binding *b = binding_of(type);
    step s;
    if (!walk_enter(&d->walk, &s, type, count))
        return NULL;
    PyObject *record = b->cls->tp_alloc(b->cls, 0);
    bool ok = record != NULL;
    size_t known = count < type->count ? count : type->count;
    for (size_t i = 0; ok && i < known; i++) {
        if (b->slots)
            i = unpack_fields(d->walk.core, &d->in.pos, d->in.end, b, record, i, known, false);
        if (i == known)
            break;
        s.index = (Py_ssize_t)i;
        ok = init_field(b, record, i, decode_next(d, type->members[i].type));
    }
    if (TW_UNLIKELY(count != type->count) && !(ok && bridge_layouts(d, &s, record, count))) {
        blame_layout(d, type, count);
        ok = false;
    }
    return finish_record(d, &s, record, ok);
}

static bool reject_name(decoder *d, const tw_type *type, const char *what, tw_span name)
{
    PyObject *text =
        PyUnicode_DecodeUTF8((const char *)name.data, (Py_ssize_t)name.size, "replace");
    if (text)
        walk_fail(&d->walk, "the layouts differ: our %s does not have the %s %.60R",
                  type->name.data, what, text);
    Py_XDECREF(text);
    return false;
}

static bool decode_named_field(decoder *d, step *s, PyObject *record, bool *seen)
{
    const tw_type *type = s->record;
    size_t guess = (size_t)(s->index + 1);
    s->index = -1;
    tw_token token;
    if (!tw_expect(&d->in, TW_STR, "a field's name", &token))
        return decoder_fail(d);

    if (type->tag.size && tw_span_equal(token.bytes, type->tag_field)) {
        if (!tw_expect(&d->in, TW_STR, "a tag", &token))
            return decoder_fail(d);
        return tw_span_equal(token.bytes, type->tag) || reject_name(d, type, "tag", token.bytes);
    }
    size_t i = tw_field_index(type, token.bytes, guess);
    if (i == type->count && (d->native || type->forbids_unknown))
        return reject_name(d, type, "field", token.bytes);
    if (i == type->count)
        return tw_skip(&d->in, 1) || decoder_fail(d);
    s->index = (Py_ssize_t)i;
    if (seen[i])
        return walk_fail(&d->walk, "the frame has this field twice");
    seen[i] = true;
    return init_field(binding_of(type), record, i, decode_next(d, type->members[i].type));
}

/* The last `count` pairs of a map, whose first `done` fields have been set. */
static bool decode_in_any_order(decoder *d, step *s, PyObject *record, size_t done, size_t count)
{
    const tw_type *type = s->record;
    bool *seen = PyMem_Calloc(type->count, sizeof *seen);
    if (!seen)
        return PyErr_NoMemory();
    memset(seen, true, done);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = decode_named_field(d, s, record, seen);
    for (size_t i = 0; ok && i < type->count; i++) {
        s->index = (Py_ssize_t)i;
        ok = seen[i] || decode_default(d, binding_of(type), record, i);
    }
    PyMem_Free(seen);
    return ok;
}

static bool skip_tag(tw_reader *r, const tw_type *type)
{
    const uint8_t *ahead = r->pos;
    bool found = skip_name(&ahead, r->end, type->tag_field) && skip_name(&ahead, r->end, type->tag);
    if (found)
        r->pos = ahead;
    return found;
}

PyObject *decode_named_fields(decoder *d, const tw_type *type, size_t count)
{
    if (TW_UNLIKELY(type->match))
        return decode_mapped_fields(d, type, count, true);
    const binding *b = binding_of(type);
    step s;
    if (!walk_enter(&d->walk, &s, type, count))
        return NULL;
    PyObject *record = b->cls->tp_alloc(b->cls, 0);
    bool ok = record != NULL;
    if (count > 0 && type->tag.size && skip_tag(&d->in, type))
        count--;
    size_t i = 0;
    for (const size_t known = count < type->count ? count : type->count; ok && i < known; i++) {
        if (b->slots)
            i = unpack_fields(d->walk.core, &d->in.pos, d->in.end, b, record, i, known, true);
        if (i == known || !skip_name(&d->in.pos, d->in.end, type->members[i].name))
            break;
        s.index = (Py_ssize_t)i;
        ok = init_field(b, record, i, decode_next(d, type->members[i].type));
    }
    if (ok && (i < count || i < type->count))
        ok = decode_in_any_order(d, &s, record, i, count - i);
    return finish_record(d, &s, record, ok);
}
