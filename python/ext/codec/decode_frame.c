#include "codec/decoder.h"

#include "codec/check.h"
#include "pickle/opcodes.h"
#include "schema/layout.h"

void *decoder_fail(const decoder *d)
{
    return walk_fail(&d->walk, "%s (at byte %zu)", d->in.error->message, d->in.error->offset);
}

/* Passes on, or steals, what a frame holds. */
static PyObject *as_expected(decoder *d, PyObject *value)
{
    if (value && d->expected && !check_value(&d->walk, d->expected, value))
        Py_CLEAR(value);
    return value;
}

static void begin_native(decoder *d, unsigned flags, tw_span layout)
{
    d->native = true;
    d->gated = d->walk.core->strict;
    d->flags = flags;
    d->layout = layout;
}

/* The place of a message that opens like `frame`, which must be longer than a header. */
static binding **recent_message(codec_core *core, const uint8_t *frame)
{
    const uint8_t *end = frame + (*frame == TW_MP_ARRAY16 ? 3 : 1) + TW_HEADER_SIZE;
    return &core->recent_messages[load_word(end - 2, 2) % RECENT_BINDINGS];
}

/* The message whose own opening the frame has: its header, its layout and its name. */
TW_INLINE binding *find_by_opening(const decoder *d)
{
    const size_t size = tw_reader_left(&d->in);
    const tw_type *expected = d->expected;
    binding *b = expected ? (expected->kind == TW_KIND_RECORD ? binding_of(expected) : NULL)
                 : size > 2 + TW_HEADER_SIZE ? *recent_message(d->walk.core, d->in.pos)
                                          : NULL;
    return b && b->opening.size > 0 && b->opening.size <= size && same_bytes(d->in.pos, b->opening)
               ? b
               : NULL;
}

static PyObject *decode_native(decoder *d, size_t count)
{
    codec_core *core = d->walk.core;
    tw_form_head head;
    if (!tw_read_form(&d->in, count, &head))
        return decoder_fail(d);
    if (head.form != TW_FORM_MESSAGE)
        return walk_fail(&d->walk, "a native frame must open with a header");
    begin_native(d, head.flags, head.layout);
    if (head.layout.size && !tw_check_layout_entries(head.layout, d->in.error))
        return walk_fail(&d->walk, "%s", d->in.error->message);
    tw_token token;
    tw_form_head inner;
    if (!head.fingerprint && tw_peek_head(&d->in, &token, &inner) && inner.form == TW_FORM_PICKLE)
        return as_expected(d, decode_value(d, core->any));

    binding *b = NULL;
    PyObject *value = head.fingerprint ? decode_message(d, &head, &b) : decode_value(d, core->any);
    if (!value || d->expected)
        return as_expected(d, value);
    if (b && b->root ? !core_describe(core, b) : !check_value(&d->walk, core->root, value))
        Py_CLEAR(value);
    else if (b && b->root && b->record->fingerprint == head.fingerprint)
        *recent_message(core, b->opening.data) = b;
    return value;
}

/* The record that a stock frame's tag names. */
static const tw_type *find_tagged(decoder *d)
{
    PyObject *tag = decode_name(d, "a message's tag");
    if (!tag)
        return NULL;
    const binding *b = core_bind_name(d->walk.core, tag, 0);
    const tw_type *record = b ? b->record : walk_fail_from_callback(&d->walk);
    if (b && !(record && b->root && !record->as_map && record->tag.size))
        record = walk_fail(&d->walk, "%R is not the tag of a message", tag);
    Py_DECREF(tag);
    return record;
}

static TW_NOINLINE PyObject *decode_root(decoder *d)
{
    const codec_core *core = d->walk.core;
    tw_reader start = d->in;
    if (tw_reader_left(&start) > 1 && *start.pos == TW_OP_PROTO)
        return walk_fail(&d->walk, "this is a pickle, not msgpack: both sides must use the same "
                                   "transport (see SGLANG_USE_PICKLE_IPC)");
    tw_token token;
    if (!tw_read(&d->in, &token))
        return decoder_fail(d);

    size_t count = token.family == TW_ARRAY ? token.count : 0;
    if (tw_at_form(&d->in, count))
        return decode_native(d, count);

    d->from_msgspec = core->describes;
    tw_form_head head;
    bool tagged = count > 0 && tw_peek_head(&d->in, &token, &head) && token.family == TW_STR;
    if (tagged && count == 2 && tw_span_is(token.bytes, WRAPPER_TAG))
        return tw_skip(&d->in, 1) ? as_expected(d, decode_pickle(d)) : decoder_fail(d);
    if (tagged && !d->expected && !core->stock_root->open) {
        const tw_type *record = find_tagged(d);
        return record ? decode_fields(d, record, count - 1) : NULL;
    }
    d->in = start;
    return decode_value(d, d->expected ? d->expected : core->stock_root);
}

static PyObject *decode_frame(decoder *d)
{
    const codec_core *core = d->walk.core;
    if (tw_reader_left(&d->in) > core->limits.max_frame)
        return walk_fail(&d->walk, "a frame of %zu bytes is over the limit of %zu",
                         tw_reader_left(&d->in), core->limits.max_frame);
    const binding *b = find_by_opening(d);
    if (b) {
        begin_native(d, 0, b->entry);
        d->in.pos += b->opening.size;
    }
    PyObject *value = b ? decode_fields(d, b->record, b->record->count) : decode_root(d);
    if (value && tw_reader_left(&d->in) > 0 && !tw_expect_end(&d->in))
        Py_SETREF(value, decoder_fail(d));
    if (value && d->met_extension)
        Py_SETREF(value, decoder_result(d, PyObject_CallMethod(core->callbacks, "finish_extensions",
                                                               "(O)", value)));
    return value;
}

/* Before 3.12 the collector runs from within allocations. Here it would only find a half-built
 * message alive, and promote it to the generations that are costly to collect. */
static bool pause_collector(module_state *state)
{
    if (PY_VERSION_HEX >= 0x030c0000 || !PyGC_Disable())
        return false;
    state->collector_paused = true;
    return true;
}

void resume_collector(module_state *state)
{
    if (state->collector_paused)
        PyGC_Enable();
    state->collector_paused = false;
}

static bool parse_type(codec_core *self, PyObject *const *args, Py_ssize_t count,
                       PyObject *keywords, const tw_type **type)
{
    if (count != 1 || !keywords || PyTuple_GET_SIZE(keywords) != 1 ||
        PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, 0), "type") != 0)
        return PyErr_Format(PyExc_TypeError, "decode() takes a frame, and perhaps type=");
    *type = args[1] == Py_None ? NULL : core_type_of(self, args[1]);
    return *type || args[1] == Py_None;
}

PyObject *core_decode(codec_core *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    const tw_type *expected = NULL;
    if (TW_UNLIKELY(keywords || count != 1) && !parse_type(self, args, count, keywords, &expected))
        return NULL;
    PyObject *data = args[0];
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    tw_error error;
    tw_error_clear(&error);
    decoder d = {
        .in = tw_reader_of(span_of_view(&view), &error),
        .walk = walk_of(self, self->state->decode_error),
        .gated = true,
        .expected = expected,
    };
    bool was_collecting = pause_collector(self->state);
    PyObject *value = decode_frame(&d);
    if (was_collecting)
        resume_collector(self->state);
    Py_XDECREF(d.shared);
    Py_XDECREF(d.classes);
    if (d.flags & TW_FLAG_POOLED && (!value || d.has_skipped)) /* nobody else will claim them */
        core_clean_up(self, "discard_frame", data);
    PyBuffer_Release(&view);
    return value;
}
