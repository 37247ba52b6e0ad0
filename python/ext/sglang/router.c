/* The Router type: src/sglang/routers/routers.h as Python sees it. */
#include "codec/core.h"
#include "sglang/detokenizing.h"
#include "sglang/router_host.h"
#include "sglang/routers/routers.h"

typedef struct router_object {
    PyObject_HEAD
    tw_routing *routing;
    router_host host;
    detokenizing detokenizing;
    bool busy; /* on some thread, which does not hold the interpreter lock */

    /* What the router borrows. */
    PyObject *core, *loads_path;
    Py_buffer relayed;
} router_object;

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

static bool read_targets(PyObject *addresses, tw_socket **targets)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(addresses); i++) {
        if (!to_socket(PyTuple_GET_ITEM(addresses, i), (void *)&targets[i]))
            return false;
    }
    return true;
}

static bool create(router_object *self, tw_routing_options *options, const char *method,
                   PyObject *bindings, PyObject *addresses)
{
    options->message_count = (size_t)PyTuple_GET_SIZE(bindings);
    options->target_count = (size_t)PyTuple_GET_SIZE(addresses);
    const tw_type **messages = PyMem_New(const tw_type *, options->message_count);
    tw_socket **targets = PyMem_New(tw_socket *, options->target_count);
    options->messages = messages;
    options->targets = targets;

    tw_error error = {0};
    if (!messages || !targets)
        PyErr_NoMemory();
    else if (read_messages(PyType_GetModuleState(Py_TYPE(self)), bindings, messages) &&
             read_targets(addresses, targets) &&
             tw_balance_method_named(method, &options->balancing.method, &error))
        self->routing = tw_routing_create(options, &error);
    if (error.status != TW_OK)
        raise_core_error(PyExc_ValueError, &error);
    PyMem_Free(messages);
    PyMem_Free((void *)targets);
    return self->routing != NULL;
}

static bool init(router_object *self, PyObject *args, PyObject *kwargs)
{
    static char *names[] = {"host",     "core",         "messages",    "inputs",
                            "targets",  "way_back",     "timeout",     "method",
                            "launched", "control_step", "elastic",     "loads_path",
                            "relayed",  "row_by_row",   "detokenizer", NULL};
    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    PyObject *callbacks, *core, *bindings, *targets;
    tw_socket *inputs[TW_FLOW_COUNT], *way_back;
    double timeout;
    const char *method = "round_robin";
    Py_ssize_t launched = 0, control_step = 0;
    int elastic = false, row_by_row = false;
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "OO!O!(O&O&O&O&)O!O&d|$snnpO&w*pO&", names, &callbacks, state->core_type,
            &core, &PyTuple_Type, &bindings, to_socket, &inputs[0], to_socket, &inputs[1],
            to_socket, &inputs[2], to_socket, &inputs[3], &PyTuple_Type, &targets, to_socket,
            &way_back, &timeout, &method, &launched, &control_step, &elastic, to_optional_path,
            &self->loads_path, &self->relayed, &row_by_row, to_detokenizing, &self->detokenizing))
        return false;

    self->core = Py_NewRef(core);
    router_host_open(&self->host, callbacks, ((codec_core *)core)->limits, timeout);
    tw_routing_options o = {
        .host = &self->host.base,
        .way_back = way_back,
        .balancing = {.launched = (size_t)launched,
                      .control_step = (size_t)control_step,
                      .elastic = elastic},
        .loads_path = self->loads_path ? PyBytes_AS_STRING(self->loads_path) : NULL,
        .relayed = self->relayed.buf,
        .relayed_ranks = (size_t)self->relayed.len / (2 * sizeof *o.relayed),
        .row_by_row = row_by_row,
        .relays_notices = inputs[TW_FLOW_DETOKENIZERS] && !self->detokenizing.owner,
        .detokenizing = self->detokenizing.owner ? &self->detokenizing.base : NULL,
    };
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++)
        o.inputs[flow] = inputs[flow];
    return create(self, &o, method, bindings, targets);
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
    tw_routing_destroy(self->routing);
    PyErr_Restore(type, value, traceback);

    router_host_close(&self->host);
    detokenizing_close(&self->detokenizing);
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
    tw_error error = {0};
    const bool ok = tw_router_run(&self->routing->router, milliseconds, &error);
    leave(self, thread);
    return ok ? Py_NewRef(Py_None) : raise_core_error(PyExc_OSError, &error);
}

static PyObject *router_route_output(router_object *self, PyObject *frame)
{
    char *data;
    Py_ssize_t size;
    PyThreadState *thread = PyBytes_AsStringAndSize(frame, &data, &size) == 0 ? enter(self) : NULL;
    if (!thread)
        return NULL;
    tw_router_route(&self->routing->router, TW_FLOW_OUTPUTS,
                    (tw_span){(const uint8_t *)data, (size_t)size});
    tw_router_tend(&self->routing->router);
    leave(self, thread);
    Py_RETURN_NONE;
}

static PyObject *router_counters(router_object *self, PyObject *Py_UNUSED(unused))
{
    const tw_counters *c = &self->routing->router.peers.counters;
    return tuple_of_numbers((const uint64_t *)c, sizeof *c / sizeof(uint64_t));
}

static PyObject *router_held_bytes(router_object *self, PyObject *Py_UNUSED(unused))
{
    return PyLong_FromSize_t(self->routing->router.peers.held_bytes);
}

static PyMethodDef router_methods[] = {
    {"run", AS_METHOD(router_run), METH_O, NULL},
    {"route_output", AS_METHOD(router_route_output), METH_O, NULL},
    {"counters", AS_METHOD(router_counters), METH_NOARGS, NULL},
    {"held_bytes", AS_METHOD(router_held_bytes), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot router_slots[] = {
    {Py_tp_new, router_new}, {Py_tp_dealloc, router_dealloc}, {Py_tp_methods, router_methods}, {0}};

PyType_Spec router_spec = {"tokenwire._core.Router", sizeof(router_object), 0, FINAL_TYPE,
                           router_slots};
