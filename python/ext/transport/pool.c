/* Shared memory as Python sees it: the Pool, Attachment and Lease types. */
#include "module.h"

#include <unistd.h>

#include "codec/slot_ref.h"
#include "shm/attachment.h"
#include "shm/pool.h"
#include "shm/pooled.h"

PyObject *slot_refs(PyObject *Py_UNUSED(module), PyObject *frame)
{
    Py_buffer view;
    if (PyObject_GetBuffer(frame, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    tw_error ignored = {0};
    tw_reader r = tw_reader_of(span_of_view(&view), &ignored);
    bool pooled = tw_has_pooled(span_of_view(&view));
    PyObject *refs = PyList_New(0);
    for (tw_slot_ref ref; refs && pooled && tw_next_slot_ref(&r, &ref);) {
        PyObject *tuple = build_slot_ref(&ref);
        if (!tuple || PyList_Append(refs, tuple) < 0)
            Py_CLEAR(refs);
        Py_XDECREF(tuple);
    }
    PyBuffer_Release(&view);
    return refs;
}

/* Pool. The interpreter lock keeps its bookkeeping to one thread at a time. */

typedef struct pool_object {
    PyObject_HEAD
    tw_pool *pool;
} pool_object;

static PyObject *pool_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    Py_ssize_t capacity;
    if (!PyArg_ParseTuple(args, "n", &capacity))
        return NULL;
    pool_object *self = (pool_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    tw_error error = {0};
    self->pool = tw_pool_create((size_t)capacity, &error);
    if (!self->pool) {
        Py_DECREF(self);
        return raise_core_error(PyExc_OSError, &error);
    }
    return (PyObject *)self;
}

static void pool_dealloc(pool_object *self)
{
    tw_pool_destroy(self->pool);
    free_instance(self);
}

static PyObject *pool_lend(pool_object *self, PyObject *data)
{
    Py_buffer view;
    if (PyObject_GetBuffer(data, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    tw_slot_ref ref;
    void *slot = tw_pool_reserve(self->pool, (size_t)view.len, &ref);
    if (slot) {
        PyThreadState *thread = PyEval_SaveThread();
        memcpy(slot, view.buf, (size_t)view.len);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&view);
    return slot ? build_slot_ref(&ref) : Py_NewRef(Py_None);
}

static PyMethodDef pool_methods[] = {{"lend", AS_METHOD(pool_lend), METH_O, NULL}, {0}};

static PyType_Slot pool_slots[] = {
    {Py_tp_new, pool_new}, {Py_tp_dealloc, pool_dealloc}, {Py_tp_methods, pool_methods}, {0}};

PyType_Spec pool_spec = {"tokenwire._core.Pool", sizeof(pool_object), 0, FINAL_TYPE, pool_slots};

/* Attachment and Lease */

typedef struct attachment_object {
    PyObject_HEAD
    tw_attachment *attachment;
} attachment_object;

/* The claim on one slot. Tensors and arrays keep it alive as the owner of their memory. */
typedef struct lease_object {
    PyObject_HEAD
    attachment_object *source;
    tw_slot_ref ref;
    void *data;
    pid_t claimant; /* a forked child must not release its parent's slot */
} lease_object;

static PyObject *attachment_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    const module_state *state = PyType_GetModuleState(type);
    PyObject *tuple;
    tw_slot_ref ref;
    if (!PyArg_ParseTuple(args, "O", &tuple) || !parse_slot_ref(tuple, &ref))
        return NULL;
    attachment_object *self = (attachment_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    tw_error error = {0};
    self->attachment = tw_attach(&ref, &error);
    if (!self->attachment) {
        Py_DECREF(self);
        return raise_core_error(state->decode_error, &error);
    }
    return (PyObject *)self;
}

static void attachment_dealloc(attachment_object *self)
{
    tw_detach(self->attachment);
    free_instance(self);
}

static PyObject *attachment_sender_is_alive(attachment_object *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(tw_sender_is_alive(self->attachment));
}

static PyObject *attachment_claim(attachment_object *self, PyObject *tuple)
{
    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    lease_object *lease = (lease_object *)state->lease_type->tp_alloc(state->lease_type, 0);
    if (!lease)
        return NULL;
    lease->source = (attachment_object *)Py_NewRef(self);
    if (parse_slot_ref(tuple, &lease->ref)) {
        tw_error error = {0};
        lease->data = tw_slot_claim(self->attachment, &lease->ref, &error);
        if (lease->data) {
            lease->claimant = getpid();
            return (PyObject *)lease;
        }
        raise_core_error(state->decode_error, &error);
    }
    Py_DECREF(lease);
    return NULL;
}

static PyMethodDef attachment_methods[] = {
    {"claim", AS_METHOD(attachment_claim), METH_O, NULL},
    {"sender_is_alive", AS_METHOD(attachment_sender_is_alive), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot attachment_slots[] = {{Py_tp_new, attachment_new},
                                         {Py_tp_dealloc, attachment_dealloc},
                                         {Py_tp_methods, attachment_methods},
                                         {0}};

PyType_Spec attachment_spec = {"tokenwire._core.Attachment", sizeof(attachment_object), 0,
                               FINAL_TYPE, attachment_slots};

static void lease_dealloc(lease_object *self)
{
    if (self->claimant == getpid())
        tw_slot_release(self->source->attachment, &self->ref);
    Py_DECREF(self->source);
    free_instance(self);
}

static int lease_get_buffer(lease_object *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->ref.size, 0,
                             flags);
}

static Py_ssize_t lease_length(lease_object *self)
{
    return (Py_ssize_t)self->ref.size;
}

static PyType_Slot lease_slots[] = {
    {Py_tp_dealloc, lease_dealloc},
    {Py_bf_getbuffer, lease_get_buffer},
    {Py_sq_length, lease_length},
    {0},
};

PyType_Spec lease_spec = {"tokenwire._core.Lease", sizeof(lease_object), 0,
                          FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, lease_slots};
