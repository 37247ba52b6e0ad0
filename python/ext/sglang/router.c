/* The Router type: src/router/router.h as Python sees it. */
#include "codec/core.h"
#include "sglang/router_host.h"

typedef struct router_object {
    PyObject_HEAD
    tw_router *router;
    router_host host;
    bool busy; /* on some thread, which does not hold the interpreter lock */

    /* What the router borrows. */
    PyObject *core, *loads_path;
    Py_buffer relayed;
} router_object;

static int to_socket(PyObject *address, void *socket)
{
    *(void **)socket = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred();
}

static int to_optional_path(PyObject *path, void *bytes)
{
    return path == Py_None || PyUnicode_FSConverter(path, bytes);
}

static bool read_messages(const module_state *state, PyObject *bindings, const tw_type **types)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bindings); i++) {
        PyObject *item = PyTuple_GET_ITEM(bindings, i);
        types[i] = Py_IS_TYPE(item, state->binding_type) ? ((binding *)item)->record : NULL;
        if (!types[i])
            return PyErr_Format(PyExc_TypeError, "%R is not the binding of a record", item);
    }
    return true;
}

static bool read_targets(PyObject *pairs, tw_target *targets)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pairs); i++) {
        int local;
        if (!PyArg_Parse(PyTuple_GET_ITEM(pairs, i), "(O&p)", to_socket, &targets[i].socket,
                         &local))
            return false;
        targets[i].local = local;
    }
    return true;
}

static bool create(router_object *self, tw_router_options *options, const char *method,
                   PyObject *bindings, PyObject *pairs)
{
    options->message_count = (size_t)PyTuple_GET_SIZE(bindings);
    options->target_count = (size_t)PyTuple_GET_SIZE(pairs);
    const tw_type **messages = PyMem_New(const tw_type *, options->message_count);
    tw_target *targets = PyMem_New(tw_target, options->target_count);
    options->messages = messages;
    options->targets = targets;

    tw_error error = {0};
    if (!messages || !targets)
        PyErr_NoMemory();
    else if (read_messages(PyType_GetModuleState(Py_TYPE(self)), bindings, messages) &&
             read_targets(pairs, targets) &&
             tw_balance_method_named(method, &options->balancing.method, &error))
        self->router = tw_router_create(options, &error);
    if (error.status != TW_OK)
        raise_core_error(PyExc_ValueError, &error);
    PyMem_Free(messages);
    PyMem_Free(targets);
    return self->router != NULL;
}

static bool init(router_object *self, PyObject *args, PyObject *kwargs)
{
    static char *names[] = {"host",       "libzmq",       "core",     "messages",     "inputs",
                            "targets",    "method",       "launched", "control_step", "elastic",
                            "loads_path", "abort_socket", "relayed",  "row_by_row",   NULL};
    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    tw_router_options o = {.io = &router_host_io, .host = &self->host};
    PyObject *callbacks, *core, *bindings, *targets;
    const char *libzmq_path, *method = "round_robin";
    Py_ssize_t launched = 0, control_step = 0;
    int elastic = false, row_by_row = false;
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "OsO!O!(O&O&O&O&)O!|$snnpO&O&w*p", names, &callbacks, &libzmq_path,
            state->core_type, &core, &PyTuple_Type, &bindings, to_socket, &o.inputs[0], to_socket,
            &o.inputs[1], to_socket, &o.inputs[2], to_socket, &o.inputs[3], &PyTuple_Type, &targets,
            &method, &launched, &control_step, &elastic, to_optional_path, &self->loads_path,
            to_socket, &o.abort_socket, &self->relayed, &row_by_row))
        return false;

    self->core = Py_NewRef(core);
    o.limits = ((codec_core *)core)->limits;
    o.balancing = (tw_balancing){
        .launched = (size_t)launched, .control_step = (size_t)control_step, .elastic = elastic};
    o.loads_path = self->loads_path ? PyBytes_AS_STRING(self->loads_path) : NULL;
    o.relayed = self->relayed.buf;
    o.relayed_ranks = (size_t)self->relayed.len / (2 * sizeof *o.relayed);
    o.row_by_row = row_by_row;
    return router_host_open(&self->host, libzmq_path, callbacks) &&
           create(self, &o, method, bindings, targets);
}

static PyObject *router_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *self = type->tp_alloc(type, 0);
    if (self && !init((router_object *)self, args, kwargs))
        Py_CLEAR(self);
    return self;
}

static void router_dealloc(router_object *self)
{
    PyObject *type, *value, *traceback; /* the router may log as it goes */
    PyErr_Fetch(&type, &value, &traceback);
    tw_router_destroy(self->router);
    PyErr_Restore(type, value, traceback);

    router_host_close(&self->host);
    PyBuffer_Release(&self->relayed);
    Py_XDECREF(self->loads_path);
    Py_XDECREF(self->core);
    free_instance(self);
}

/* Lets go of the interpreter lock until `leave`. */
static PyThreadState *enter(router_object *self)
{
    if (self->busy)
        return (void *)PyErr_Format(PyExc_RuntimeError, "the router is already running");
    self->busy = true;
    return PyEval_SaveThread();
}

static void leave(router_object *self, PyThreadState *thread)
{
    PyEval_RestoreThread(thread);
    self->busy = false;
}

static PyObject *router_run(router_object *self, PyObject *argument)
{
    int milliseconds;
    PyThreadState *thread = PyArg_Parse(argument, "i", &milliseconds) ? enter(self) : NULL;
    if (!thread)
        return NULL;
    bool undisturbed = tw_router_run(self->router, milliseconds);
    leave(self, thread);
    if (undisturbed || self->host.wait_error == EINTR)
        Py_RETURN_NONE;
    return PyErr_Format(PyExc_OSError, "the router cannot wait for messages: %s",
                        self->host.zmq.strerror(self->host.wait_error));
}

static PyObject *router_route_output(router_object *self, PyObject *frame)
{
    char *data;
    Py_ssize_t size;
    PyThreadState *thread = PyBytes_AsStringAndSize(frame, &data, &size) == 0 ? enter(self) : NULL;
    if (!thread)
        return NULL;
    tw_router_route(self->router, TW_FLOW_OUTPUTS, (tw_span){(const uint8_t *)data, (size_t)size});
    leave(self, thread);
    Py_RETURN_NONE;
}

static PyObject *router_counters(router_object *self, PyObject *Py_UNUSED(unused))
{
    const tw_router_counters *c = tw_router_count(self->router);
    return Py_BuildValue("kkkkkkk", c->received, c->received_bytes, c->sent, c->sent_bytes,
                         c->dropped, c->unrouted, c->busy_ns);
}

static PyMethodDef router_methods[] = {
    {"run", AS_METHOD(router_run), METH_O, NULL},
    {"route_output", AS_METHOD(router_route_output), METH_O, NULL},
    {"counters", AS_METHOD(router_counters), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot router_slots[] = {
    {Py_tp_new, router_new}, {Py_tp_dealloc, router_dealloc}, {Py_tp_methods, router_methods}, {0}};

PyType_Spec router_spec = {"tokenwire._core.Router", sizeof(router_object), 0, FINAL_TYPE,
                           router_slots};
