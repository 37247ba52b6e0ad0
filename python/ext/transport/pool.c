/* The Pool type. The interpreter lock keeps it to one thread at a time. */
#include "shm/pool.h"
#include "base/clock.h"
#include "transport/slots.h"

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

static PyObject *pool_reserve(pool_object *self, PyObject *argument)
{
    const size_t size = PyLong_AsSize_t(argument);
    if (size == (size_t)-1 && PyErr_Occurred())
        return NULL;
    tw_slot_file slot;
    return tw_pool_reserve(self->pool, size, &slot)
               ? wrap_slot(PyType_GetModuleState(Py_TYPE(self)), &slot)
               : Py_NewRef(Py_None);
}

static PyObject *pool_fill(pool_object *self, PyObject *args)
{
    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    PyObject *slot;
    Py_buffer view;
    if (!PyArg_ParseTuple(args, "O!y*", state->slot_type, &slot, &view))
        return NULL;
    const tw_slot_ref ref = ref_of_slot(slot);
    void *room = ref.size == (uint64_t)view.len ? tw_pool_room_of(self->pool, ref) : NULL;
    if (room) {
        PyThreadState *thread = PyEval_SaveThread();
        memcpy(room, view.buf, (size_t)view.len);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&view);
    return room ? Py_NewRef(Py_None)
                : PyErr_Format(PyExc_ValueError, "the slot is of another size or another pool");
}

static PyObject *pool_trim(pool_object *self, PyObject *argument)
{
    unsigned milliseconds;
    if (!PyArg_Parse(argument, "I", &milliseconds))
        return NULL;
    return PyBool_FromLong(tw_pool_trim(self->pool, tw_now() - milliseconds * TW_MS));
}

static PyObject *pool_clear(pool_object *self, PyObject *Py_UNUSED(unused))
{
    tw_pool_clear(self->pool);
    Py_RETURN_NONE;
}

static PyObject *pool_held(pool_object *self, PyObject *Py_UNUSED(unused))
{
    return PyLong_FromSize_t(tw_pool_held(self->pool));
}

static PyMethodDef pool_methods[] = {
    {"reserve", AS_METHOD(pool_reserve), METH_O, NULL},
    {"fill", AS_METHOD(pool_fill), METH_VARARGS, NULL},
    {"trim", AS_METHOD(pool_trim), METH_O, NULL},
    {"clear", AS_METHOD(pool_clear), METH_NOARGS, NULL},
    {"held", AS_METHOD(pool_held), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot pool_slots[] = {
    {Py_tp_new, pool_new}, {Py_tp_dealloc, pool_dealloc}, {Py_tp_methods, pool_methods}, {0}};

PyType_Spec pool_spec = {"tokenwire._core.Pool", sizeof(pool_object), 0, FINAL_TYPE, pool_slots};
