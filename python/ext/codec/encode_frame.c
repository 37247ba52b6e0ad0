#include "codec/encoder.h"

#include "codec/check.h"
#include "codec/small.h"
#include "schema/layout.h"

/* Most frames fit on the stack, and are then copied once into bytes of their exact size. */
enum {
    STACK_ROOM = 32 * 1024,
};

/* _PyBytes_Resize would free the frame on failure, under the writer. Copying instead is cheap:
 * capacity doubles, and a large buffer is written only after its room has been made. */
static uint8_t *resize_frame(tw_writer *out, size_t capacity)
{
    encoder *e = (encoder *)out;
    PyObject *frame = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)capacity);
    if (!frame) {
        PyErr_Clear(); /* the writer reports it */
        return NULL;
    }
    uint8_t *start = memcpy(PyBytes_AS_STRING(frame), out->start, tw_writer_size(out));
    Py_XSETREF(e->frame, frame);
    return start;
}

static void complete_layout(encoder *e)
{
    tw_writer entries = tw_writer_on_heap(SIZE_MAX / 2, e->out.error);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(e->described); i++)
        tw_write_raw(&entries, ((binding *)PyList_GET_ITEM(e->described, i))->entry);
    tw_add_to_layout(&e->out, tw_written(&entries));
    free(entries.start);
    (void)tw_check_layout_entries(tw_frame_layout(tw_written(&e->out)), e->out.error);
}

static PyObject *finish_frame(encoder *e)
{
    if (e->memo.last_id && !memo_mark_shared(&e->memo, &e->out))
        return NULL;
    if (e->described)
        complete_layout(e);
    if (e->left_out)
        tw_set_frame_flags(&e->out, TW_FLAG_POOLED);
    if (!tw_writer_finish(&e->out))
        return raise_core_error(e->walk.error_type, e->out.error);
    if (!e->frame)
        return new_bytes((tw_span){e->out.start, tw_writer_size(&e->out)});
    return _PyBytes_Resize(&e->frame, (Py_ssize_t)tw_writer_size(&e->out)) == 0
               ? Py_NewRef(e->frame)
               : NULL;
}

static PyObject *place_buffers(const encoder *e, PyObject *draft)
{
    const codec_core *core = e->walk.core;
    PyObject *frame = PyObject_CallMethod(core->callbacks, "place_buffers", "OOOk", e->destination,
                                          draft, e->left_out, core->limits.max_frame);
    return frame ? frame : walk_fail_from_callback(&e->walk);
}

static bool encode_root(encoder *e, PyObject *value)
{
    codec_core *core = e->walk.core;
    binding *b = NULL;
    if (!core_handles(core, Py_TYPE(value))) {
        b = core_bind_class(core, Py_TYPE(value));
        if (!b && !can_go_as_remote_error(value))
            return walk_fail_from_callback(&e->walk);
        if (!b)
            PyErr_Clear();
    }
    bool is_message = b && b->record, is_wrapper = Py_IS_TYPE(value, core->wrapper_class);
    if (e->stock && is_wrapper)
        return encode_wrapper(e, value);
    if (e->stock)
        return encode_value(e, is_message && b->root ? b->record : core->stock_root, value);

    if (!(is_message && b->root) && !is_wrapper && !check_value(&e->walk, core->root, value))
        return false;
    int by_fields = is_message ? is_just_its_fields(b, value) : 0;
    if (by_fields < 0 || (by_fields && !core_describe(core, b)))
        return false;
    if (by_fields) {
        e->root = b;
        if (tw_reserve(&e->out, b->prefix.size))
            e->out.pos = copy_bytes(e->out.pos, b->prefix);
        return encode_fields(e, b->record, value, false);
    }
    tw_write_header(&e->out, 0, 1);
    return encode_value(e, core->any, value);
}

typedef struct encoding_job {
    PyObject *value, *destination;
} encoding_job;

static TW_NOINLINE PyObject *encode_frame(codec_core *self, const void *argument,
                                          depth_trial *trial)
{
    const encoding_job *job = argument;
    uint8_t stack[STACK_ROOM];
    memo_entry few[MEMO_FEW];
    tw_error error;
    tw_error_clear(&error);
    encoder e = {
        .out = {stack, stack, stack + sizeof stack, self->limits.max_frame, resize_frame, &error},
        .walk = walk_of(self, self->state->encode_error, trial),
        .memo = memo_in(few),
        .stock = self->write_stock,
        .destination = self->write_stock ? NULL : job->destination,
    };
    PyObject *frame = encode_root(&e, job->value) ? finish_frame(&e) : NULL;
    if (frame && e.left_out)
        Py_SETREF(frame, place_buffers(&e, frame));
    memo_free(&e.memo);
    Py_XDECREF(e.frame);
    Py_XDECREF(e.left_out);
    Py_XDECREF(e.described);
    return frame;
}

PyObject *core_encode(codec_core *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    if (count < 1 || count > 2 || keywords)
        return PyErr_Format(PyExc_TypeError, "encode() takes a value and perhaps a destination");
    PyObject *frame = encode_small(self, args[0]);
    if (frame)
        return frame;
    const encoding_job job = {args[0], count > 1 && args[1] != Py_None ? args[1] : NULL};
    return run_within_stack(self, encode_frame, &job);
}
