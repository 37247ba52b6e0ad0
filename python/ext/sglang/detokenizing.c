#include "sglang/detokenizing.h"

#include "sglang/router_host.h"
#include "sglang/vocabulary.h"

static bool control(tw_detokenizing *base, tw_span frame, tw_error *error)
{
    detokenizing *self = (detokenizing *)base;
    PyGILState_STATE lock = PyGILState_Ensure();
    Py_XSETREF(self->answer, PyObject_CallMethod(self->owner, "control", "y#", frame.data,
                                                 (Py_ssize_t)frame.size));
    if (!self->answer)
        absorb_exception(error);
    PyGILState_Release(lock);
    return error->status == TW_OK;
}

static bool decode_beams(tw_detokenizing *base, tw_span rows, tw_span *frame, tw_error *error)
{
    detokenizing *self = (detokenizing *)base;
    PyGILState_STATE lock = PyGILState_Ensure();
    Py_XSETREF(self->answer,
               PyObject_CallMethod(self->owner, "decode_beams", "y#y#", frame->data,
                                   (Py_ssize_t)frame->size, rows.data, (Py_ssize_t)rows.size));
    if (self->answer && PyBytes_AsString(self->answer))
        *frame = span_of_bytes(self->answer);
    else
        absorb_exception(error);
    PyGILState_Release(lock);
    return error->status == TW_OK;
}

static bool read_attribute(PyObject *owner, const char *name, const char *format, void *result)
{
    PyObject *value = PyObject_GetAttrString(owner, name);
    const bool ok = value && PyArg_Parse(value, format, result);
    Py_XDECREF(value);
    return ok;
}

int to_detokenizing(PyObject *owner, void *zeroed)
{
    detokenizing *self = zeroed;
    self->owner = Py_NewRef(owner);
    self->vocabulary = PyObject_GetAttrString(owner, "vocabulary");
    Py_ssize_t max_states;
    int ignores_empty_stop;
    if (!self->vocabulary || !to_vocabulary(self->vocabulary, (void *)&self->base.vocabulary) ||
        !read_attribute(owner, "max_states", "n", &max_states) ||
        !read_attribute(owner, "ignores_empty_stop", "p", &ignores_empty_stop) ||
        !read_attribute(owner, "kept_stop_tokens", "y*", &self->kept_stop_tokens))
        return false;
    const Py_buffer *kept = &self->kept_stop_tokens;
    self->base.max_states = (size_t)max_states;
    self->base.kept_stop_tokens = (tw_id_run){kept->buf, (size_t)kept->len / sizeof(int64_t)};
    self->base.ignores_empty_stop = ignores_empty_stop;
    self->base.control = control;
    self->base.decode_beams = decode_beams;
    return true;
}

void detokenizing_close(detokenizing *self)
{
    Py_CLEAR(self->owner);
    Py_CLEAR(self->vocabulary);
    Py_CLEAR(self->answer);
    PyBuffer_Release(&self->kept_stop_tokens);
}
