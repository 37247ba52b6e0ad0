/* The Detokenizer type, which is src/sglang/detokenizer/detokenizer.h as Python sees it. */
#include "sglang/detokenizer/detokenizer.h"

#include "sglang/stage_object.h"
#include "sglang/vocabulary.h"

/* The detokenizer's host calls the methods of a Python object, and takes the lock to do so. */
typedef struct detokenizer_host {
    tw_detokenizer_host base;
    PyObject *callbacks;
    PyObject *answer; /* the result of the last call, which C may still be reading */
} detokenizer_host;

/* Keeps a call's result and gives back the lock. With `frame`, the result must be bytes. */
static bool finish_call(detokenizer_host *host, PyObject *result, tw_span *frame,
                        PyGILState_STATE lock, tw_error *error)
{
    const bool ok = result && (!frame || PyBytes_AsString(result));
    if (!ok)
        absorb_exception(error);
    else if (frame)
        *frame = span_of_bytes(result);
    Py_XSETREF(host->answer, result);
    PyGILState_Release(lock);
    return ok;
}

static bool control(tw_detokenizer_host *base, tw_span frame, tw_error *error)
{
    detokenizer_host *host = (detokenizer_host *)base;
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *result =
        PyObject_CallMethod(host->callbacks, "control", "y#", frame.data, (Py_ssize_t)frame.size);
    return finish_call(host, result, NULL, lock, error);
}

static bool decode_beams(tw_detokenizer_host *base, tw_span rows, tw_span *frame, tw_error *error)
{
    detokenizer_host *host = (detokenizer_host *)base;
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *result =
        PyObject_CallMethod(host->callbacks, "decode_beams", "y#y#", frame->data,
                            (Py_ssize_t)frame->size, rows.data, (Py_ssize_t)rows.size);
    return finish_call(host, result, frame, lock, error);
}

static bool make_plain(tw_detokenizer_host *base, tw_use use, tw_span *frame, tw_error *error)
{
    detokenizer_host *host = (detokenizer_host *)base;
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(host->callbacks, "make_plain", "iy#", (int)use,
                                           frame->data, (Py_ssize_t)frame->size);
    return finish_call(host, result, frame, lock, error);
}

/* The type */

typedef struct detokenizer_object {
    stage_object base;
    detokenizer_host host;

    /* The detokenizer borrows these. */
    PyObject *vocabulary;
    Py_buffer kept_stop_tokens;
} detokenizer_object;

static bool init(detokenizer_object *self, PyObject *args, PyObject *kwargs)
{
    static char *names[] = {"setup",      "input",      "callbacks",        "has_one_tokenizer",
                            "vocabulary", "max_states", "kept_stop_tokens", "ignores_empty_stop",
                            NULL};
    tw_detokenizer_options o = {.text.host = &self->host.base};
    PyObject *setup, *callbacks, *vocabulary;
    Py_ssize_t max_states;
    int has_one_tokenizer, ignores_empty_stop;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O&OpOny*p", names, &PyTuple_Type, &setup,
                                     to_socket, &o.input, &callbacks, &has_one_tokenizer,
                                     &vocabulary, &max_states, &self->kept_stop_tokens,
                                     &ignores_empty_stop) ||
        !to_vocabulary(vocabulary, (void *)&o.text.vocabulary) ||
        !stage_object_open(&self->base, setup, &o.stage))
        return false;

    self->vocabulary = Py_NewRef(vocabulary);
    self->host =
        (detokenizer_host){{control, decode_beams, make_plain}, Py_NewRef(callbacks), NULL};
    const Py_buffer *kept = &self->kept_stop_tokens;
    o.has_one_tokenizer = has_one_tokenizer;
    o.text.max_states = (size_t)max_states;
    o.text.kept_stop_tokens = (tw_id_run){kept->buf, (size_t)kept->len / sizeof(int64_t)};
    o.text.ignores_empty_stop = ignores_empty_stop;

    tw_error error = {0};
    self->base.stage = (tw_sglang_stage *)tw_detokenizer_create(&o, &error);
    return self->base.stage || raise_core_error(PyExc_ValueError, &error);
}

static PyObject *detokenizer_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *self = type->tp_alloc(type, 0);
    if (self && !init((detokenizer_object *)self, args, kwargs))
        Py_CLEAR(self);
    return self;
}

static void detokenizer_dealloc(detokenizer_object *self)
{
    PyObject *type, *value, *traceback; /* The detokenizer may call Python's log as it goes. */
    PyErr_Fetch(&type, &value, &traceback);
    tw_detokenizer_destroy((tw_detokenizer *)self->base.stage);
    PyErr_Restore(type, value, traceback);

    stage_object_close(&self->base);
    Py_XDECREF(self->host.callbacks);
    Py_XDECREF(self->host.answer);
    Py_XDECREF(self->vocabulary);
    PyBuffer_Release(&self->kept_stop_tokens);
    free_instance(self);
}

static PyMethodDef detokenizer_methods[] = {
    {"run", AS_METHOD(stage_object_run), METH_O, NULL},
    {"counters", AS_METHOD(stage_object_counters), METH_NOARGS, NULL},
    {"held_bytes", AS_METHOD(stage_object_held_bytes), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot detokenizer_slots[] = {{Py_tp_new, detokenizer_new},
                                          {Py_tp_dealloc, detokenizer_dealloc},
                                          {Py_tp_methods, detokenizer_methods},
                                          {0}};

PyType_Spec detokenizer_spec = {"tokenwire._core.Detokenizer", sizeof(detokenizer_object), 0,
                                FINAL_TYPE, detokenizer_slots};
