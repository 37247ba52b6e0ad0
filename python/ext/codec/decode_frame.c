#include "codec/decoder.h"

#include "codec/check.h"
#include "codec/small.h"
#include "schema/layout.h"
#include "wire/cursor.h"
#include "wire/format.h"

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

/* A frame's prefix is its header, its layout and its name. Most frames have the prefix of an
 * earlier one, and a single comparison then settles their class and layout. */

enum {
    LONGEST_PREFIX = 4096,
    SHORTEST_MESSAGE = 3 + TW_HEADER_SIZE,
};

/* By the end of the fingerprint. */
TW_INLINE known_prefix *prefix_for(codec_core *core, const uint8_t *frame)
{
    const uint8_t *end = frame + (*frame == TW_MP_ARRAY16 ? 3 : 1) + TW_HEADER_SIZE;
    return &core->prefixes[load_word(end - 2, 2) % PREFIXES_KEPT];
}

TW_INLINE known_prefix *find_prefix(codec_core *core, tw_span frame, const tw_type *expected)
{
    known_prefix *known = frame.size >= SHORTEST_MESSAGE ? prefix_for(core, frame.data) : NULL;
    if (!known || !known->bytes || known->expected != expected)
        return NULL;
    const tw_span bytes = span_of_bytes(known->bytes);
    return bytes.size <= frame.size && same_bytes(frame.data, bytes) ? known : NULL;
}

/* With the reader at the first field. */
static bool remember_prefix(const decoder *d, const tw_type *type, PyObject *mapping)
{
    const size_t size = tw_reader_offset(&d->in);
    if (size < SHORTEST_MESSAGE || size > LONGEST_PREFIX)
        return true;
    PyObject *bytes = bytes_of_span((tw_span){d->in.start, size});
    if (!bytes)
        return false;
    known_prefix *place = prefix_for(d->walk.core, d->in.start), old = *place;
    const uint16_t layout_at = d->layout.size ? (uint16_t)(d->layout.data - d->in.start) : 0;
    *place = (known_prefix){bytes,
                            Py_XNewRef(mapping),
                            type,
                            d->expected,
                            layout_at,
                            (uint16_t)d->layout.size,
                            (uint16_t)d->flags,
                            0};
    Py_XDECREF(old.bytes);
    Py_XDECREF(old.mapping);
    return true;
}

TW_INLINE PyObject *decode_after(decoder *d, const known_prefix *known)
{
    PyObject *mapping = Py_XNewRef(known->mapping); /* a callback may replace it */
    begin_native(d, known->flags, (tw_span){d->in.start + known->layout_at, known->layout_size});
    d->in.pos += PyBytes_GET_SIZE(known->bytes);
    PyObject *record = decode_fields(d, known->type, known->type->count);
    Py_XDECREF(mapping);
    return record;
}

/* Passes on, or steals, what a native frame holds, unless that is sure to be welcome. */
static PyObject *check_root(decoder *d, PyObject *value)
{
    if (value && !check_value(&d->walk, d->expected ? d->expected : d->walk.core->root, value))
        Py_CLEAR(value);
    return value;
}

static PyObject *decode_root_message(decoder *d, const tw_form_head *head)
{
    PyObject *mapping = NULL, *record = NULL;
    const tw_type *type = decode_record_name(d, head, &mapping);
    if (type) {
        const tw_type *ours = type->match ? type->match->ours : type;
        const bool is_welcome = d->expected ? d->expected == ours : binding_of(ours)->root;
        if (!is_welcome || head->count - 1 != type->count || remember_prefix(d, type, mapping))
            record = decode_fields(d, type, head->count - 1);
        if (!is_welcome)
            record = check_root(d, record);
    }
    Py_XDECREF(mapping);
    return record;
}

static PyObject *decode_native(decoder *d, size_t count)
{
    tw_form_head head;
    if (!tw_read_form(&d->in, count, &head))
        return decoder_fail(d);
    if (head.form != TW_FORM_MESSAGE)
        return walk_fail(&d->walk, "a native frame must open with a header");
    begin_native(d, head.flags, head.layout);
    if (head.layout.size && !tw_check_layout_entries(head.layout, d->in.error))
        return walk_fail(&d->walk, "%s", d->in.error->message);
    if (head.fingerprint)
        return decode_root_message(d, &head);
    tw_token token;
    const bool is_pickle = tw_peek_head(&d->in, &token, &head) && head.form == TW_FORM_PICKLE;
    return (is_pickle ? as_expected : check_root)(d, decode_value(d, d->walk.core->any));
}

static bool has_tag(const tw_type *record, PyObject *tag)
{
    tw_span text;
    return record->tag.size > 0 && span_of_str(tag, &text) && tw_span_equal(record->tag, text);
}

/* The record that a stock frame's tag names. */
static const tw_type *find_tagged(decoder *d)
{
    PyObject *tag = decode_name(d, "a message's tag");
    if (!tag)
        return NULL;
    const binding *b = core_bind_name(d->walk.core, tag, 0);
    const tw_type *record = b ? b->record : walk_fail_from_callback(&d->walk);
    if (b && !(record && b->root && !record->as_map && has_tag(record, tag)))
        record = walk_fail(&d->walk, "%R is not the tag of a message", tag);
    Py_DECREF(tag);
    return record;
}

static TW_NOINLINE PyObject *decode_root(decoder *d)
{
    const codec_core *core = d->walk.core;
    tw_reader start = d->in;
    if (tw_format_of((tw_span){start.pos, tw_reader_left(&start)}) == TW_FORMAT_PICKLE)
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

static PyObject *read_frame(decoder *d, const known_prefix *known)
{
    const codec_core *core = d->walk.core;
    if (tw_reader_left(&d->in) > core->limits.max_frame)
        return walk_fail(&d->walk, "a frame of %zu bytes is over the limit of %zu",
                         tw_reader_left(&d->in), core->limits.max_frame);
    PyObject *value = known ? decode_after(d, known) : decode_root(d);
    if (value && tw_reader_left(&d->in) > 0 && !tw_expect_end(&d->in))
        Py_SETREF(value, decoder_fail(d));
    if (value && d->met_extension)
        Py_SETREF(value, decoder_result(d, PyObject_CallMethod(core->callbacks, "finish_extensions",
                                                               "(O)", value)));
    return value;
}

enum {
    FEW_OBJECTS = 256, /* a frame of no more bytes can hardly set the collector off */
};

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

/* A slot of shared memory can be claimed only once. So a frame that names one is read on trial only
 * if it is sure to be shallow enough. With shared values it is not, and the cursor refuses it. */
static TW_COLD bool can_try(tw_span frame, const depth_trial *trial)
{
    if (!(tw_frame_flags(frame) & TW_FLAG_POOLED))
        return true;
    tw_error ignored = {0};
    const tw_index index = {frame, .max_depth = tw_cursor_limit_within(trial->max_depth)};
    tw_wire_cursor cursor = tw_cursor_at(&index, frame.data, 1, &ignored);
    return index.max_depth > 0 && tw_measure(&cursor, &(tw_expanded_size){0});
}

typedef struct decoding_job {
    PyObject *data; /* the object that has the frame's bytes */
    tw_span frame;
    const tw_type *expected;
} decoding_job;

static TW_NOINLINE PyObject *decode_frame(codec_core *self, const void *argument,
                                          depth_trial *trial)
{
    const decoding_job *job = argument;
    const tw_span frame = job->frame;
    if (TW_UNLIKELY(trial) && !can_try(frame, trial)) {
        trial->gave_up = true;
        return NULL;
    }
    tw_error error;
    tw_error_clear(&error);
    decoder d = {
        .in = tw_reader_of(frame, &error),
        .walk = walk_of(self, self->state->decode_error, trial),
        .frame = job->data,
        .gated = true,
        .expected = job->expected,
    };
    bool was_collecting = frame.size > FEW_OBJECTS && pause_collector(self->state);
    PyObject *value = read_frame(&d, find_prefix(self, frame, job->expected));
    if (was_collecting)
        resume_collector(self->state);
    Py_XDECREF(d.shared);
    Py_XDECREF(d.unread);
    Py_XDECREF(d.classes);
    return value;
}

static TW_NOINLINE PyObject *decode_buffer_object(codec_core *self, PyObject *data,
                                                  const tw_type *expected)
{
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *value =
        run_within_stack(self, decode_frame, &(decoding_job){data, span_of_view(&view), expected});
    PyBuffer_Release(&view);
    return value;
}

PyObject *core_decode(codec_core *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    const tw_type *expected = NULL;
    if (TW_UNLIKELY(keywords || count != 1) && !parse_type(self, args, count, keywords, &expected))
        return NULL;
    if (!PyBytes_CheckExact(args[0]))
        return decode_buffer_object(self, args[0], expected);
    const tw_span frame = span_of_bytes(args[0]);
    known_prefix *known = find_prefix(self, frame, expected);
    PyObject *record = known ? decode_small(self, known, frame) : NULL;
    return record ? record
                  : run_within_stack(self, decode_frame, &(decoding_job){args[0], frame, expected});
}
