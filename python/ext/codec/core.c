#include "codec/core.h"

/* Each level costs a few hundred bytes of C stack, and a thread may have little. A user may set
 * 1,024; the rest is for wrapping a value that is at that limit. */
enum {
    DEEPEST_LIMIT = 1024 + 16,
};

enum {
    MOST_NAMES = 1 << 16, /* that are remembered: a sender can make up any number */
};

/* Checks and keeps an answer of the callbacks, which it steals. A binding that the answer replaces
 * may be in use further up the stack, so all of them live as long as the codec core. */
static binding *remember(codec_core *self, PyObject *cache, PyObject *key, PyObject *answer)
{
    if (!answer)
        return NULL;
    binding *b = (binding *)answer;
    bool ok = Py_IS_TYPE(answer, self->state->binding_type) && (!b->fields || b->record);
    if (!ok)
        PyErr_SetString(PyExc_TypeError, "a callback must answer with a defined Binding");
    ok = ok && PySet_Add(self->bindings, answer) == 0 && PyDict_SetItem(cache, key, answer) == 0;
    Py_DECREF(answer);
    return ok ? b : NULL;
}

binding *core_look_up_class(codec_core *self, PyTypeObject *cls)
{
    PyObject *key = (PyObject *)cls;
    binding *b = (binding *)PyDict_GetItemWithError(self->by_class, key);
    if (!b && !PyErr_Occurred())
        b = remember(self, self->by_class, key,
                     PyObject_CallMethod(self->callbacks, "bind_class", "(O)", key));
    if (b)
        *core_recent_class(self, cls) = b;
    return b;
}

/* `key` is the name, or the name and the fingerprint. */
static binding *bind_key(codec_core *self, PyObject *key, PyObject *name, uint64_t fingerprint)
{
    PyObject *known = PyDict_GetItemWithError(self->by_name, key);
    if (TW_LIKELY(known) || PyErr_Occurred())
        return (binding *)known;
    if (PyDict_GET_SIZE(self->by_name) >= MOST_NAMES)
        PyDict_Clear(self->by_name);
    return remember(self, self->by_name, key,
                    PyObject_CallMethod(self->callbacks, "bind_name", "OK", name,
                                        (unsigned long long)fingerprint));
}

binding *core_bind_name(codec_core *self, PyObject *name, uint64_t fingerprint)
{
    binding *b = bind_key(self, name, name, 0);
    if (!b || !fingerprint || (b->record && b->record->fingerprint == fingerprint))
        return b;
    PyObject *key = Py_BuildValue("OK", name, (unsigned long long)fingerprint);
    b = key ? bind_key(self, key, name, fingerprint) : NULL;
    Py_XDECREF(key);
    return b;
}

static void forget_layouts(codec_core *self)
{
    for (size_t i = 0; i < MAPPINGS_KEPT; i++)
        Py_CLEAR(self->mappings[i]);
    for (size_t i = 0; i < PREFIXES_KEPT; i++) {
        Py_CLEAR(self->prefixes[i].bytes);
        Py_CLEAR(self->prefixes[i].mapping);
    }
}

static PyObject *core_forget(codec_core *self, PyObject *Py_UNUSED(unused))
{
    memset((void *)self->recent_classes, 0, sizeof self->recent_classes);
    forget_layouts(self);
    PyDict_Clear(self->by_class);
    PyDict_Clear(self->by_name);
    Py_RETURN_NONE;
}

static PyObject *core_set_roots(codec_core *self, PyObject *args)
{
    Py_ssize_t native, stock;
    if (!PyArg_ParseTuple(args, "nn", &native, &stock))
        return NULL;
    const tw_type *root = core_type_at(self, native), *stock_root = core_type_at(self, stock);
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

static bool tabulate_values(codec_core *self)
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

static bool start_tables(codec_core *self)
{
    self->defined = PyList_New(0);
    self->bindings = PySet_New(NULL);
    self->by_class = PyDict_New();
    self->by_name = PyDict_New();
    self->by_annotation = PyDict_New();
    if (!self->defined || !self->bindings || !self->by_class || !self->by_name ||
        !self->by_annotation)
        return false;

    tw_error error = {0};
    self->any = self->root = self->stock_root = tw_types_add(&self->types, TW_KIND_ANY, 0);
    return (self->any && tw_types_seal(&self->types, &error)) || PyErr_NoMemory();
}

static PyObject *core_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"callbacks", "wrapper_class", "strict",
                               "describes", "write_stock",   "ext_dialect",
                               "max_frame", "max_depth",     NULL};
    PyObject *callbacks, *wrapper_class;
    int strict, describes, write_stock, ext_dialect, max_depth;
    Py_ssize_t max_frame;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "OO!ppppni", keywords, &callbacks, &PyType_Type,
                                     &wrapper_class, &strict, &describes, &write_stock,
                                     &ext_dialect, &max_frame, &max_depth))
        return NULL;
    if (max_frame < 1)
        return PyErr_Format(PyExc_ValueError, "the frame limit must be positive, not %zd",
                            max_frame);
    if (max_depth < 1 || max_depth > DEEPEST_LIMIT)
        return PyErr_Format(PyExc_ValueError, "the depth limit must be from 1 to %d, not %d",
                            DEEPEST_LIMIT, max_depth);

    codec_core *self = (codec_core *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->state = PyType_GetModuleState(type);
    self->callbacks = Py_NewRef(callbacks);
    self->wrapper_class = (PyTypeObject *)Py_NewRef(wrapper_class);
    self->limits = (tw_limits){(size_t)max_frame, (unsigned)max_depth};
    self->strict = strict;
    self->describes = describes;
    self->write_stock = write_stock;
    self->dialect = ext_dialect ? TW_DIALECT_EXT : TW_DIALECT_TUPLE;
    if (!start_tables(self) || !tabulate_values(self) ||
        !token_arrays_probe(&self->token_arrays, self->state->array_type))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Every cycle through a codec core passes through a mutable container, which breaks it. */
static int core_traverse(codec_core *self, visitproc visit, void *arg)
{
    PyObject *members[] = {(PyObject *)Py_TYPE(self),
                           (PyObject *)self->wrapper_class,
                           self->callbacks,
                           self->defined,
                           self->bindings,
                           self->by_class,
                           self->by_name,
                           self->by_annotation};
    for (size_t i = 0; i < TW_COUNT(members); i++)
        Py_VISIT(members[i]);
    return 0;
}

static void core_dealloc(codec_core *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->callbacks);
    Py_XDECREF(self->wrapper_class);
    Py_XDECREF(self->defined);
    Py_XDECREF(self->bindings);
    Py_XDECREF(self->by_class);
    Py_XDECREF(self->by_name);
    Py_XDECREF(self->by_annotation);
    for (size_t i = 0; i < TW_COUNT(self->counts); i++)
        Py_XDECREF(self->counts[i]);
    for (size_t i = 0; i < TW_COUNT(self->one_byte_values); i++)
        Py_XDECREF(self->one_byte_values[i]);
    text_cache_clear(&self->texts);
    forget_layouts(self);
    PyMem_Free(self->type_at);
    tw_types_reset(&self->types);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"define", AS_METHOD(core_define), METH_O, NULL},
    {"set_roots", AS_METHOD(core_set_roots), METH_VARARGS, NULL},
    {"forget", AS_METHOD(core_forget), METH_NOARGS, NULL},
    {"encode", AS_METHOD(core_encode), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"decode", AS_METHOD(core_decode), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"unpickle", AS_METHOD(core_unpickle), METH_VARARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"describes", T_BOOL, offsetof(codec_core, describes), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_members, members},      {Py_tp_new, core_new},    {Py_tp_traverse, core_traverse},
    {Py_tp_dealloc, core_dealloc}, {Py_tp_methods, methods}, {0},
};

PyType_Spec core_spec = {
    .name = "tokenwire._core.CodecCore",
    .basicsize = sizeof(codec_core),
    .flags = FINAL_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
