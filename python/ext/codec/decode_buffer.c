#include "codec/decoder.h"

#include "codec/ndarray.h"

static bool append_bytes(const codec_core *core, PyObject *array, tw_span data)
{
    PyObject *view = PyMemoryView_FromMemory((char *)data.data, (Py_ssize_t)data.size, PyBUF_READ);
    PyObject *done =
        view ? PyObject_CallMethodOneArg(array, core->state->str_frombytes, view) : NULL;
    Py_XDECREF(view);
    Py_XDECREF(done);
    return done != NULL;
}

static PyObject *build_array(const codec_core *core, const tw_buffer *buffer)
{
    int typecode = buffer->dtype.data[0];
    if (typecode == 'q' && core->token_arrays.cls)
        return token_array_new(&core->token_arrays, buffer->data);
    PyObject *array = PyObject_CallFunction((PyObject *)core->state->array_type, "C", typecode);
    if (array && !append_bytes(core, array, buffer->data))
        Py_CLEAR(array);
    return array;
}

/* Large buffers stay where they have arrived. See transport/frame.h. */

static bool is_in_frame_object(const decoder *d)
{
    return Py_IS_TYPE(d->frame, d->walk.core->state->frame_type);
}

static PyObject *claim(const decoder *d, tw_slot_part part)
{
    if (!(d->flags & TW_FLAG_POOLED))
        return PyErr_Format(d->walk.error_type,
                            "the frame has pooled buffers, and its header says otherwise");
    PyObject *memory =
        is_in_frame_object(d)
            ? PyObject_CallMethod(d->frame, "claim", "kkk", part.token, part.offset, part.size)
            : Py_NewRef(Py_None);
    if (memory == Py_None)
        Py_SETREF(memory, PyErr_Format(d->walk.error_type,
                                       "the frame names shared memory that did not come with it: "
                                       "such a frame can be decoded only once, by the process "
                                       "that it was sent to"));
    return memory;
}

/* No element needs more than the largest power of two that divides its size. Only numpy has dtypes
 * whose size we do not know, and it copes with any address. */
static bool is_aligned(const tw_buffer *buffer)
{
    const size_t size = tw_item_size(buffer->kind, buffer->dtype);
    const size_t sizes = (size ? size : sizeof(double)) | _Alignof(max_align_t);
    return (uintptr_t)buffer->data.data % (sizes & -sizes) == 0;
}

/* Memory with the buffer's bytes that its tensor or array can keep, or None. A trial leaves the
 * frame as it is, since it may be read again. */
static PyObject *memory_to_keep(const decoder *d, const tw_buffer *buffer)
{
    if (buffer->pooled)
        return claim(d, buffer->part);
    if (buffer->data.size < TW_LARGE_BUFFER || !is_in_frame_object(d) || d->walk.trial ||
        !is_aligned(buffer))
        Py_RETURN_NONE;
    return PyObject_CallMethod(d->frame, "lend", "nk", buffer->data.data - d->in.start,
                               buffer->data.size);
}

static const binding *default_binding(codec_core *core, tw_buffer_kind kind)
{
    const char *text = kind == TW_BUFFER_TENSOR ? "torch.Tensor" : "numpy.ndarray";
    PyObject *name = text_decode(&core->texts, tw_span_of(text));
    const binding *b = name ? core_bind_name(core, name, 0) : NULL;
    Py_XDECREF(name);
    if (b && !b->from_buffer)
        return (binding *)PyErr_Format(PyExc_TypeError, "%s is not bound as a buffer", text);
    return b;
}

static PyObject *call_adapter(text_cache *texts, const binding *b, const tw_buffer *buffer,
                              PyObject *dtype, PyObject *data)
{
    PyObject *shape = tuple_of_numbers(buffer->shape, buffer->ndim);
    PyObject *device = shape ? text_decode(texts, buffer->device) : NULL;
    PyObject *result =
        device ? PyObject_CallFunctionObjArgs(b->from_buffer, shape, dtype, device, data, NULL)
               : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(device);
    return result;
}

static PyObject *build_shaped(decoder *d, const binding *b, const tw_buffer *buffer)
{
    text_cache *texts = &d->walk.core->texts;
    if (!b)
        b = default_binding(d->walk.core, buffer->kind);
    PyObject *dtype = b ? text_decode(texts, buffer->dtype) : NULL;
    PyObject *memory = dtype ? memory_to_keep(d, buffer) : NULL;
    PyObject *result = memory == Py_None ? ndarray_new(b, buffer, dtype) : NULL;
    if (memory == Py_None && !result)
        Py_SETREF(memory, PyErr_Occurred() ? NULL : bytes_for_adapter(buffer->kind, buffer->data));
    if (memory && !result)
        result = call_adapter(texts, b, buffer, dtype, memory);
    Py_XDECREF(dtype);
    Py_XDECREF(memory);
    return result;
}

static PyObject *build(decoder *d, const binding *b, const tw_buffer *buffer)
{
    return decoder_result(d, buffer->kind == TW_BUFFER_ARRAY ? build_array(d->walk.core, buffer)
                                                             : build_shaped(d, b, buffer));
}

/* Not inlined, which keeps a tw_buffer out of the stack frames that recurse. */
TW_NOINLINE PyObject *decode_buffer(decoder *d, tw_buffer_kind kind, const binding *b, size_t count)
{
    tw_buffer buffer;
    return tw_read_buffer(&d->in, kind, count, &buffer) ? build(d, b, &buffer) : decoder_fail(d);
}

TW_NOINLINE PyObject *decode_buffer_ext(decoder *d, const tw_token *ext)
{
    tw_buffer buffer;
    return tw_read_buffer_ext(&d->in, ext, &buffer) ? build(d, NULL, &buffer) : decoder_fail(d);
}
