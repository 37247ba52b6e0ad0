/* The Router type, which is src/sglang/routers/routers.h as Python sees it. */
#include "sglang/routers/routers.h"
#include "sglang/stage_object.h"

typedef struct router_object {
    stage_object base;

    /* The router borrows these. */
    PyObject *loads_path;
    Py_buffer relayed;
} router_object;

static int to_optional_path(PyObject *path, void *bytes)
{
    return path == Py_None || PyUnicode_FSConverter(path, bytes);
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
                   PyObject *addresses)
{
    options->target_count = (size_t)PyTuple_GET_SIZE(addresses);
    tw_socket **targets = PyMem_New(tw_socket *, options->target_count);
    if (!targets)
        return PyErr_NoMemory();
    options->targets = targets;

    tw_error error = {0};
    if (read_targets(addresses, targets) &&
        tw_balance_method_named(method, &options->balancing.method, &error))
        self->base.stage = (tw_sglang_stage *)tw_routing_create(options, &error);
    if (error.status != TW_OK)
        raise_core_error(PyExc_ValueError, &error);
    PyMem_Free((void *)targets);
    return self->base.stage != NULL;
}

static bool init(router_object *self, PyObject *args, PyObject *kwargs)
{
    static char *names[] = {"setup",        "inputs",  "targets",    "method",  "launched",
                            "control_step", "elastic", "loads_path", "relayed", NULL};
    tw_routing_options o = {0};
    PyObject *setup, *targets;
    const char *method = "round_robin";
    Py_ssize_t launched = 0, control_step = 0;
    int elastic = false;
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "O!(O&O&O&O&)O!|$snnpO&w*", names, &PyTuple_Type, &setup, to_socket,
            &o.inputs[0], to_socket, &o.inputs[1], to_socket, &o.inputs[2], to_socket, &o.inputs[3],
            &PyTuple_Type, &targets, &method, &launched, &control_step, &elastic, to_optional_path,
            &self->loads_path, &self->relayed) ||
        !stage_object_open(&self->base, setup, &o.stage))
        return false;

    o.balancing = (tw_balancing){
        .launched = (size_t)launched, .control_step = (size_t)control_step, .elastic = elastic};
    o.loads_path = self->loads_path ? PyBytes_AS_STRING(self->loads_path) : NULL;
    o.relayed = self->relayed.buf;
    o.relayed_ranks = (size_t)self->relayed.len / (2 * sizeof *o.relayed);
    o.relays_notices = o.inputs[TW_FLOW_DETOKENIZERS];
    return create(self, &o, method, targets);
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
    PyObject *type, *value, *traceback; /* The router may call Python's log as it goes. */
    PyErr_Fetch(&type, &value, &traceback);
    tw_routing_destroy((tw_routing *)self->base.stage);
    PyErr_Restore(type, value, traceback);

    stage_object_close(&self->base);
    PyBuffer_Release(&self->relayed);
    Py_XDECREF(self->loads_path);
    free_instance(self);
}

static PyObject *router_route_output(stage_object *self, PyObject *frame)
{
    PyThreadState *thread = PyBytes_AsString(frame) ? stage_object_enter(self) : NULL;
    if (!thread)
        return NULL;
    tw_router_route(&self->stage->router, TW_FLOW_OUTPUTS, span_of_bytes(frame));
    tw_router_tend(&self->stage->router);
    stage_object_leave(self, thread);
    Py_RETURN_NONE;
}

static PyMethodDef router_methods[] = {
    {"run", AS_METHOD(stage_object_run), METH_O, NULL},
    {"counters", AS_METHOD(stage_object_counters), METH_NOARGS, NULL},
    {"held_bytes", AS_METHOD(stage_object_held_bytes), METH_NOARGS, NULL},
    {"route_output", AS_METHOD(router_route_output), METH_O, NULL},
    {0},
};

static PyType_Slot router_slots[] = {
    {Py_tp_new, router_new}, {Py_tp_dealloc, router_dealloc}, {Py_tp_methods, router_methods}, {0}};

PyType_Spec router_spec = {"tokenwire._core.Router", sizeof(router_object), 0, FINAL_TYPE,
                           router_slots};
