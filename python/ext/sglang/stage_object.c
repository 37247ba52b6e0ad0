#include "sglang/stage_object.h"

#include "codec/core.h"

static bool read_messages(stage_object *self, const module_state *state, PyObject *bindings)
{
    self->messages = PyMem_New(const tw_type *, (size_t)PyTuple_GET_SIZE(bindings));
    if (!self->messages)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bindings); i++) {
        PyObject *item = PyTuple_GET_ITEM(bindings, i);
        self->messages[i] =
            Py_IS_TYPE(item, state->binding_type) ? ((binding *)item)->record : NULL;
        if (!self->messages[i])
            return PyErr_Format(PyExc_TypeError, "%R is not the binding of a record", item);
    }
    return true;
}

bool stage_object_open(stage_object *self, PyObject *setup, tw_stage_options *options)
{
    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    PyObject *callbacks, *core, *bindings;
    double timeout;
    int row_by_row;
    if (!PyArg_ParseTuple(setup, "OO!O!zO&dp", &callbacks, state->core_type, &core, &PyTuple_Type,
                          &bindings, &options->release, to_socket, &options->way_back, &timeout,
                          &row_by_row) ||
        !read_messages(self, state, bindings))
        return false;
    self->setup = Py_NewRef(setup);
    router_host_open(&self->host, callbacks, ((codec_core *)core)->limits, timeout);
    options->host = &self->host.base;
    options->messages = self->messages;
    options->message_count = (size_t)PyTuple_GET_SIZE(bindings);
    options->row_by_row = row_by_row;
    return true;
}

void stage_object_close(stage_object *self)
{
    router_host_close(&self->host);
    PyMem_Free((void *)self->messages);
    Py_CLEAR(self->setup);
}

PyThreadState *stage_object_enter(stage_object *self)
{
    if (self->busy)
        return (void *)PyErr_Format(PyExc_RuntimeError, "the stage is already running");
    self->busy = true;
    return PyEval_SaveThread();
}

void stage_object_leave(stage_object *self, PyThreadState *thread)
{
    PyEval_RestoreThread(thread);
    self->busy = false;
}

PyObject *stage_object_run(stage_object *self, PyObject *milliseconds)
{
    int duration;
    PyThreadState *thread =
        PyArg_Parse(milliseconds, "i", &duration) ? stage_object_enter(self) : NULL;
    if (!thread)
        return NULL;
    tw_error error = {0};
    const bool ok = tw_router_run(&self->stage->router, duration, &error);
    stage_object_leave(self, thread);
    return ok ? Py_NewRef(Py_None) : raise_core_error(PyExc_OSError, &error);
}

PyObject *stage_object_counters(stage_object *self, PyObject *Py_UNUSED(unused))
{
    const tw_counters *c = &self->stage->router.peers.counters;
    return tuple_of_numbers((const uint64_t *)c, sizeof *c / sizeof(uint64_t));
}

PyObject *stage_object_held_bytes(stage_object *self, PyObject *Py_UNUSED(unused))
{
    return PyLong_FromSize_t(self->stage->router.peers.held_bytes);
}
