/* The Pool type. The interpreter lock keeps it to one thread at a time. */
#include "shm/pool.h"
#include "base/clock.h"
#include "transport/assemble.h"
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

static PyObject *pool_open(pool_object *self, PyObject *args)
{
    unsigned long size;
    int may_spill;
    if (!PyArg_ParseTuple(args, "kp", &size, &may_spill))
        return NULL;
    tw_slot_file slot;
    return tw_pool_reserve(self->pool, size, &slot) ||
                   (may_spill && tw_pool_spill(self->pool, size, &slot))
               ? wrap_slot(PyType_GetModuleState(Py_TYPE(self)), &slot)
               : Py_NewRef(Py_None);
}

/* The gap before the next part is cleared, since the file may have held another's message. */
static PyObject *pool_fill(pool_object *self, PyObject *args)
{
    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    PyObject *slot, *source;
    tw_slot_part part;
    unsigned long total;
    if (!PyArg_ParseTuple(args, "O!kkOk", state->slot_type, &slot, &part.offset, &part.size,
                          &source, &total))
        return NULL;
    const tw_slot_ref ref = file_of_slot(slot)->ref;
    part.token = ref.token;
    uint8_t *room = tw_slot_has(ref, part) ? tw_pool_room_of(self->pool, ref) : NULL;
    if (!room)
        return PyErr_Format(PyExc_ValueError, "the slot is too small, or is another pool's");
    const size_t end = part.offset + part.size;
    if (ref.size - end >= TW_PART_ALIGNMENT)
        memset(room + end, 0, -end % TW_PART_ALIGNMENT);
    return copy_from_source(source, room + part.offset, part.size, total) ? Py_NewRef(Py_None)
                                                                          : NULL;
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

static PyObject *pool_is_empty(pool_object *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(tw_pool_is_empty(self->pool));
}

static PyMethodDef pool_methods[] = {
    {"open", AS_METHOD(pool_open), METH_VARARGS, NULL},
    {"fill", AS_METHOD(pool_fill), METH_VARARGS, NULL},
    {"trim", AS_METHOD(pool_trim), METH_O, NULL},
    {"clear", AS_METHOD(pool_clear), METH_NOARGS, NULL},
    {"held", AS_METHOD(pool_held), METH_NOARGS, NULL},
    {"is_empty", AS_METHOD(pool_is_empty), METH_NOARGS, NULL},
    {0},
};

static PyType_Slot pool_slots[] = {
    {Py_tp_new, pool_new}, {Py_tp_dealloc, pool_dealloc}, {Py_tp_methods, pool_methods}, {0}};

PyType_Spec pool_spec = {"tokenwire._core.Pool", sizeof(pool_object), 0, FINAL_TYPE, pool_slots};
