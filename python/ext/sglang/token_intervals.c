#include "sglang/token_intervals.h"

void intervals_observe(token_intervals *self, double seconds, uint32_t tokens)
{
    const double each = seconds / tokens;
    self->is_pending = true;
    self->seconds += seconds;
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++) {
        if (each <= self->buckets[i].upper_bound) {
            self->buckets[i].tokens += tokens;
            return;
        }
    }
}

/* Takes over the reference to `amount`, which may be NULL. */
static bool add(PyObject *function, PyObject *amount)
{
    PyObject *result = amount ? PyObject_CallOneArg(function, amount) : NULL;
    Py_XDECREF(amount);
    Py_XDECREF(result);
    return result != NULL;
}

bool intervals_flush(token_intervals *self)
{
    const double seconds = self->seconds;
    self->is_pending = false;
    self->seconds = 0;
    bool ok = add(self->add_seconds, PyFloat_FromDouble(seconds));
    for (Py_ssize_t i = 0; ok && i < Py_SIZE(self); i++) {
        const uint64_t tokens = self->buckets[i].tokens;
        self->buckets[i].tokens = 0;
        if (tokens > 0)
            ok = add(PyTuple_GET_ITEM(self->add_tokens, i), PyLong_FromUnsignedLongLong(tokens));
    }
    return ok;
}

static PyObject *intervals_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *bounds, *add_seconds, *add_tokens;
    if (!PyArg_ParseTuple(args, "O!OO!", &PyTuple_Type, &bounds, &add_seconds, &PyTuple_Type,
                          &add_tokens))
        return NULL;
    if (PyTuple_GET_SIZE(bounds) != PyTuple_GET_SIZE(add_tokens))
        return PyErr_Format(PyExc_ValueError, "each bucket needs a bound and a function");
    token_intervals *self = (token_intervals *)type->tp_alloc(type, PyTuple_GET_SIZE(bounds));
    if (!self)
        return NULL;
    self->add_seconds = Py_NewRef(add_seconds);
    self->add_tokens = Py_NewRef(add_tokens);
    for (Py_ssize_t i = 0; self && i < Py_SIZE(self); i++) {
        if (!PyArg_Parse(PyTuple_GET_ITEM(bounds, i), "d", &self->buckets[i].upper_bound))
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void intervals_dealloc(token_intervals *self)
{
    Py_DECREF(self->add_seconds);
    Py_DECREF(self->add_tokens);
    free_instance(self);
}

static PyType_Slot intervals_slots[] = {
    {Py_tp_new, intervals_new}, {Py_tp_dealloc, intervals_dealloc}, {0}};

PyType_Spec token_intervals_spec = {"tokenwire._core.TokenIntervals", sizeof(token_intervals),
                                    sizeof(interval_bucket), FINAL_TYPE, intervals_slots};
