#include "codec/engine.h"

/* Each level costs a few hundred bytes of C stack, and a thread may have little. */
enum {
    DEEPEST_LIMIT = 1024,
};

/* Checks and keeps an answer of the policy, which it steals. A binding that the answer replaces
 * may be in use further up the stack, so all of them live as long as the engine. */
static binding *remember(engine_object *self, PyObject *cache, PyObject *key, PyObject *answer)
{
    if (!answer)
        return NULL;
    binding *b = (binding *)answer;
    bool ok = Py_IS_TYPE(answer, self->state->binding_type) && (!b->fields || b->record);
    if (!ok)
        PyErr_SetString(PyExc_TypeError, "the policy must answer with a defined Binding");
    ok = ok && PySet_Add(self->bindings, answer) == 0 && PyDict_SetItem(cache, key, answer) == 0;
    Py_DECREF(answer);
    return ok ? b : NULL;
}

binding *engine_bind_class(engine_object *self, PyTypeObject *cls)
{
    PyObject *key = (PyObject *)cls;
    PyObject *known = PyDict_GetItemWithError(self->by_class, key);
    if (TW_LIKELY(known) || PyErr_Occurred())
        return (binding *)known;
    return remember(self, self->by_class, key,
                    PyObject_CallMethod(self->policy, "bind_class", "(O)", key));
}

binding *engine_bind_name(engine_object *self, PyObject *name, uint64_t fingerprint)
{
    binding *known = (binding *)PyDict_GetItemWithError(self->by_name, name);
    if (known && (!fingerprint || (known->record && known->record->fingerprint == fingerprint)))
        return known;
    if (PyErr_Occurred())
        return NULL;
    return remember(self, self->by_name, name,
                    PyObject_CallMethod(self->policy, "bind_name", "OK", name,
                                        (unsigned long long)fingerprint));
}

void engine_clean_up(const engine_object *self, const char *method, PyObject *argument)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *done = PyObject_CallMethod(self->policy, method, "(O)", argument);
    if (!done)
        PyErr_WriteUnraisable(self->policy);
    Py_XDECREF(done);
    PyErr_Restore(type, value, traceback);
}

static PyObject *engine_forget(engine_object *self, PyObject *Py_UNUSED(unused))
{
    PyDict_Clear(self->by_class);
    PyDict_Clear(self->by_name);
    Py_RETURN_NONE;
}

static PyObject *engine_set_roots(engine_object *self, PyObject *args)
{
    Py_ssize_t native, stock;
    if (!PyArg_ParseTuple(args, "nn", &native, &stock))
        return NULL;
    const tw_type *root = engine_type_at(self, native), *stock_root = engine_type_at(self, stock);
    if (!root || !stock_root)
        return NULL;
    self->root = root;
    self->stock_root = stock_root;
    Py_RETURN_NONE;
}

static PyObject *one_byte_value(const tw_token *token)
{
    return token->family == TW_INT    ? PyLong_FromLongLong(token->i)
           : token->family == TW_BOOL ? PyBool_FromLong(token->boolean)
           : token->family == TW_STR  ? PyUnicode_FromString("")
                                      : Py_NewRef(Py_None);
}

static bool tabulate_values(engine_object *self)
{
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++) {
        tw_token token;
        tw_reader r = tw_reader_of((tw_span){&(uint8_t){(uint8_t)byte}, 1}, &(tw_error){0});
        if (!tw_read(&r, &token) || token.family > TW_STR)
            continue;
        self->one_byte_values[byte] = one_byte_value(&token);
        if (!self->one_byte_values[byte])
            return false;
        self->one_byte_families[byte] = (uint8_t)TW_BIT(token.family);
    }
    for (size_t i = 0; i < TW_COUNT(self->counts); i++) {
        self->counts[i] = PyLong_FromSize_t(i);
        if (!self->counts[i])
            return false;
    }
    return true;
}

static bool start_tables(engine_object *self)
{
    self->defined = PyList_New(0);
    self->bindings = PySet_New(NULL);
    self->by_class = PyDict_New();
    self->by_name = PyDict_New();
    if (!self->defined || !self->bindings || !self->by_class || !self->by_name)
        return false;

    tw_error error = {0};
    self->any = self->root = self->stock_root = tw_types_add(&self->types, TW_KIND_ANY, 0);
    return (self->any && tw_types_seal(&self->types, &error)) || PyErr_NoMemory();
}

static PyObject *engine_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"policy",      "wrapper_class", "strict",    "write_stock",
                               "ext_dialect", "max_frame",     "max_depth", NULL};
    PyObject *policy, *wrapper_class;
    int strict, write_stock, ext_dialect, max_depth;
    Py_ssize_t max_frame;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO!pppni", keywords, &policy, &PyType_Type,
                                     &wrapper_class, &strict, &write_stock, &ext_dialect,
                                     &max_frame, &max_depth))
        return NULL;
    if (max_frame < 1)
        return PyErr_Format(PyExc_ValueError, "the frame limit must be positive, not %zd",
                            max_frame);
    if (max_depth < 1 || max_depth > DEEPEST_LIMIT)
        return PyErr_Format(PyExc_ValueError, "the depth limit must be from 1 to %d, not %d",
                            DEEPEST_LIMIT, max_depth);

    engine_object *self = (engine_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->state = PyType_GetModuleState(type);
    self->policy = Py_NewRef(policy);
    self->wrapper_class = (PyTypeObject *)Py_NewRef(wrapper_class);
    self->limits = (tw_limits){(size_t)max_frame, (unsigned)max_depth};
    self->strict = strict;
    self->write_stock = write_stock;
    self->dialect = ext_dialect ? TW_DIALECT_EXT : TW_DIALECT_TUPLE;
    if (!start_tables(self) || !tabulate_values(self) ||
        !token_arrays_probe(&self->token_arrays, self->state->array_type))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Every cycle through an engine passes through a mutable container, which breaks it. */
static int engine_traverse(engine_object *self, visitproc visit, void *arg)
{
    PyObject *members[] = {(PyObject *)Py_TYPE(self),
                           (PyObject *)self->wrapper_class,
                           self->policy,
                           self->defined,
                           self->bindings,
                           self->by_class,
                           self->by_name};
    for (size_t i = 0; i < TW_COUNT(members); i++)
        Py_VISIT(members[i]);
    return 0;
}

static void engine_dealloc(engine_object *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->policy);
    Py_XDECREF(self->wrapper_class);
    Py_XDECREF(self->defined);
    Py_XDECREF(self->bindings);
    Py_XDECREF(self->by_class);
    Py_XDECREF(self->by_name);
    for (size_t i = 0; i < TW_COUNT(self->counts); i++)
        Py_XDECREF(self->counts[i]);
    for (size_t i = 0; i < TW_COUNT(self->one_byte_values); i++)
        Py_XDECREF(self->one_byte_values[i]);
    text_cache_clear(&self->texts);
    PyMem_Free(self->type_at);
    tw_types_reset(&self->types);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"define", AS_METHOD(engine_define), METH_O, NULL},
    {"set_roots", AS_METHOD(engine_set_roots), METH_VARARGS, NULL},
    {"forget", AS_METHOD(engine_forget), METH_NOARGS, NULL},
    {"encode", AS_METHOD(engine_encode), METH_FASTCALL, NULL},
    {"decode", AS_METHOD(engine_decode), METH_O, NULL},
    {"unpickle", AS_METHOD(engine_unpickle), METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, engine_new},
    {Py_tp_traverse, engine_traverse},
    {Py_tp_dealloc, engine_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec engine_spec = {
    .name = "tokenwire._core.Engine",
    .basicsize = sizeof(engine_object),
    .flags = FINAL_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
