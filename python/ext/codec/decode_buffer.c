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

/* A slot that is the receiver's own, or the bytes as the buffer's adapter takes them. */
static PyObject *own_data(const decoder *d, const tw_buffer *buffer)
{
    if (!buffer->pooled)
        return bytes_for_adapter(buffer->kind, buffer->data);
    if (!(d->flags & TW_FLAG_POOLED))
        return PyErr_Format(d->walk.error_type,
                            "the frame has pooled buffers, and its header says otherwise");
    return PyObject_CallMethod(d->walk.core->callbacks, "claim_slot", "Okk", d->frame,
                               buffer->ref.token, buffer->ref.size);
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

static PyObject *build_shaped(decoder *d, const binding *b, const tw_buffer *buffer)
{
    text_cache *texts = &d->walk.core->texts;
    if (!b)
        b = default_binding(d->walk.core, buffer->kind);
    PyObject *dtype = b ? text_decode(texts, buffer->dtype) : NULL;
    PyObject *plain = dtype ? ndarray_new(b, buffer, dtype) : NULL;
    if (plain || PyErr_Occurred()) {
        Py_XDECREF(dtype);
        return plain;
    }
    PyObject *shape = tuple_of_numbers(buffer->shape, buffer->ndim);
    PyObject *device = shape ? text_decode(texts, buffer->device) : NULL;
    PyObject *data = device ? own_data(d, buffer) : NULL;
    PyObject *result =
        data ? PyObject_CallFunctionObjArgs(b->from_buffer, shape, dtype, device, data, NULL)
             : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(dtype);
    Py_XDECREF(device);
    Py_XDECREF(data);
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
