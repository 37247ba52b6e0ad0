/* Values of a sender whose classes are not quite ours, read by a mapping: see schema/mapping.h. */
#include "codec/decoder.h"

#include "codec/check.h"
#include "codec/decode_next.h"
#include "wire/cursor.h"

static bool check_match(decoder *d, const tw_match *match)
{
    return (match->ours && !match->missing && !match->forbidden) ||
           tw_check_match(match, d->in.error) || walk_fail(&d->walk, "%s", d->in.error->message);
}

/* Fields that we lack */

enum {
    MOST_FAILED_FORMS = 1024,
};

/* Reads a form for the sake of the shared values in it, which a later field may refer to. If we
 * cannot, say for want of its class, only such a reference will fail. Returns 1, 0 or -1. */
static int try_form(decoder *d, const uint8_t *form, size_t count)
{
    if (d->failed_forms >= MOST_FAILED_FORMS)
        return 0;
    const tw_reader start = d->in;
    PyObject *value = decode_form(d, count);
    Py_XDECREF(value);
    if (value || !PyErr_ExceptionMatches(d->walk.error_type))
        return value ? 1 : -1;
    tw_error_clear(start.error);
    d->in = start;
    d->failed_forms++;
    tw_reader after = start;
    (void)tw_skip(&after, count); /* check_sharing has seen that it is whole */
    return note_unread(d, (tw_span){form, (size_t)(after.pos - form)}) ? 0 : -1;
}

/* What is skipped may define shared values, so the frame's sharing must be sound throughout. */
static bool check_sharing(decoder *d)
{
    const tw_span frame = {d->in.start, (size_t)(d->in.end - d->in.start)};
    tw_arena arena = {0};
    tw_index index;
    d->sharing_is_sound = tw_index_frame(&index, frame, d->walk.core->limits, &arena, d->in.error);
    tw_arena_reset(&arena);
    if (d->walk.trial && d->in.error->status == TW_ERR_LIMIT) /* perhaps that of the stack */
        d->walk.trial->gave_up = true;
    return d->sharing_is_sound || decoder_fail(d);
}

static TW_NOINLINE bool skip_sharing_field(decoder *d)
{
    if (!d->sharing_is_sound && !check_sharing(d))
        return false;
    for (size_t left = 1; left > 0; left--) {
        const tw_reader start = d->in;
        tw_token token;
        tw_form_head head;
        if (!tw_read(&d->in, &token))
            return decoder_fail(d);
        if (token.family != TW_ARRAY && token.family != TW_MAP)
            continue;
        const size_t count = token.count << (token.family == TW_MAP);
        const tw_form form = tw_peek_head(&start, &token, &head) ? head.form : TW_FORM_NONE;
        const int result =
            form == TW_FORM_SHARED || form == TW_FORM_TABLE ? try_form(d, start.pos, count) : 0;
        if (result < 0)
            return false;
        if (result == 0 && form != TW_FORM_TABLE)
            left += count;
        else if (result == 0 && !tw_skip(&d->in, count)) /* a row means nothing by itself */
            return decoder_fail(d);
    }
    return true;
}

bool skip_field(decoder *d)
{
    return d->flags & TW_FLAG_SHARED ? skip_sharing_field(d)
                                     : tw_skip_inline(&d->in, 1) || decoder_fail(d);
}

/* Records */

/* A native map has every field, in order. */
static bool expect_name(decoder *d, tw_span name)
{
    tw_token token;
    return skip_name(&d->in.pos, d->in.end, name) ||
           (tw_expect(&d->in, TW_STR, "a field's name", &token)
                ? tw_span_equal(token.bytes, name) ||
                      walk_fail(&d->walk, "a record is not as the frame's layout describes it")
                : !!decoder_fail(d));
}

static bool read_fields(decoder *d, step *s, const tw_match *match, PyObject *record,
                        bool with_names)
{
    const tw_type *theirs = match->theirs, *ours = match->ours;
    const binding *b = binding_of(ours);
    for (size_t i = 0; i < theirs->count; i++) {
        const tw_counterpart *field = &match->counterparts[i];
        s->index = (Py_ssize_t)field->index;
        if (with_names && !expect_name(d, theirs->members[i].name))
            return false;
        if (field->index == TW_UNMATCHED) {
            if (!skip_field(d))
                return false;
            continue;
        }
        const tw_type *type = ours->members[field->index].type;
        PyObject *value = decode_next(d, field->read_as);
        if (field->read_as != type && value && d->gated && !check_value(&d->walk, type, value))
            Py_CLEAR(value);
        if (!init_field(b, record, field->index, value))
            return false;
    }
    return true;
}

PyObject *decode_mapped_fields(decoder *d, const tw_type *theirs, size_t count, bool with_names)
{
    const tw_match *match = theirs->match;
    const tw_type *ours = match->ours;
    if (match->same)
        return (with_names ? decode_named_fields : decode_fields)(d, ours, count);
    if (!check_match(d, match))
        return NULL;
    const bool tagged = with_names && theirs->tag.size > 0;
    if (count != theirs->count + tagged)
        return walk_fail(&d->walk, "a record is not as the frame's layout describes it");
    step s;
    if ((tagged && !(expect_name(d, theirs->tag_field) && expect_name(d, theirs->tag))) ||
        !walk_enter(&d->walk, &s, ours, count))
        return NULL;

    const binding *b = binding_of(ours);
    PyObject *record = b->cls->tp_alloc(b->cls, 0);
    bool ok = record && read_fields(d, &s, match, record, with_names);
    for (size_t i = 0; ok && i < ours->count; i++) {
        s.index = (Py_ssize_t)i;
        ok = match->sources[i] != TW_UNMATCHED || decode_default(d, b, record, i);
    }
    return finish_record(d, &s, record, ok);
}

/* Enums */

PyObject *decode_mapped_member(decoder *d, const tw_type *theirs, const tw_token *value)
{
    tw_choice ours;
    if (!tw_map_member(theirs->match, value, &ours, d->in.error))
        return walk_fail(&d->walk, "%s", d->in.error->message);
    if (ours.user)
        return Py_NewRef(ours.user);
    PyObject *flags = PyLong_FromUnsignedLongLong(ours.value.u);
    if (flags)
        Py_SETREF(flags, PyObject_CallOneArg(binding_of(theirs->match->ours)->from_state, flags));
    return decoder_result(d, flags);
}

/* States */

static PyObject *member_of_state(decoder *d, const tw_type *theirs, PyObject *state)
{
    tw_token token;
    if (token_of_key(state, &token))
        return decode_mapped_member(d, theirs, &token);
    PyObject *text = PyObject_CallMethod(d->walk.core->callbacks, "spell", "(O)", state);
    PyObject *member =
        text && PyBytes_Size(text) >= 0
            ? decode_mapped_member(d, theirs, &(tw_token){TW_EXT, .bytes = span_of_bytes(text)})
            : walk_fail_from_callback(&d->walk);
    Py_XDECREF(text);
    return member;
}

/* The arguments of a named tuple, in our order. */
static PyObject *our_items(decoder *d, const tw_match *match, PyObject *theirs)
{
    const tw_type *ours = match->ours;
    if (!theirs || !PyList_CheckExact(theirs) || (size_t)Py_SIZE(theirs) != match->theirs->count)
        return walk_fail(&d->walk, "a tuple is not as the frame's layout describes it");
    PyObject *defaults = PyObject_GetAttrString(ours->user, "_field_defaults");
    PyObject *items = defaults ? PyList_New((Py_ssize_t)ours->count) : NULL;
    for (size_t i = 0; items && i < ours->count; i++) {
        const char *name = (const char *)ours->members[i].name.data;
        PyObject *item = match->sources[i] == TW_UNMATCHED
                             ? PyMapping_GetItemString(defaults, name)
                             : Py_XNewRef(PyList_GetItem(theirs, (Py_ssize_t)match->sources[i]));
        if (item)
            PyList_SET_ITEM(items, (Py_ssize_t)i, item);
        else
            Py_CLEAR(items);
    }
    Py_XDECREF(defaults);
    return decoder_result(d, items);
}

static bool map_arguments(decoder *d, const tw_match *match, PyObject *state)
{
    PyObject *items = our_items(d, match, PyDict_GetItemString(state, "new"));
    bool ok = items && PyDict_SetItemString(state, "new", items) == 0;
    Py_XDECREF(items);
    return ok;
}

static bool map_attributes(decoder *d, const tw_match *match, PyObject *state)
{
    const binding *b = binding_of(match->ours);
    for (size_t i = 0; i < match->theirs->count; i++) {
        const char *name = (const char *)match->theirs->members[i].name.data;
        if (match->counterparts[i].index == TW_UNMATCHED && PyDict_GetItemString(state, name) &&
            PyDict_DelItemString(state, name) < 0)
            return false;
    }
    for (size_t i = 0; i < match->ours->count; i++) {
        if (match->sources[i] != TW_UNMATCHED)
            continue;
        PyObject *value = decoder_result(d, default_of(b, i));
        bool ok = value && PyDict_SetItem(state, PyTuple_GET_ITEM(b->fields, i), value) == 0;
        Py_XDECREF(value);
        if (!ok)
            return false;
    }
    return true;
}

/* Whether a class's own state goes by position, as the arguments of a constructor do. */
static bool is_positional(PyObject *state)
{
    return !PyDict_CheckExact(state) || PyDict_GetItemString(state, "new") ||
           PyDict_GetItemString(state, "call");
}

static PyObject *object_of_state(decoder *d, const binding *b, const tw_match *match,
                                 PyObject *state)
{
    if (b->record && b->record->has_own_state && is_positional(state))
        return tw_check_positions(match, d->in.error)
                   ? decoder_result(d, PyObject_CallOneArg(b->from_state, state))
                   : walk_fail(&d->walk, "%s", d->in.error->message);
    if (!PyDict_CheckExact(state))
        return walk_fail(&d->walk, "the layouts differ, and the state of a %U has no names",
                         b->name);
    PyObject *ours = check_match(d, match) ? PyDict_Copy(state) : NULL; /* theirs may be shared */
    const bool ok = ours && (b->record ? map_attributes : map_arguments)(d, match, ours);
    PyObject *object = ok ? decoder_result(d, PyObject_CallOneArg(b->from_state, ours)) : NULL;
    Py_XDECREF(ours);
    return object;
}

PyObject *decode_mapped_object(decoder *d, const named_class *class, PyObject *state)
{
    return class->type->kind == TW_KIND_ENUM
               ? member_of_state(d, class->type, state)
               : object_of_state(d, class->binding, class->type->match, state);
}
