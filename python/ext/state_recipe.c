/* __getstate__ and __setstate__ of SGLang's time statistics, without running Python.
 *
 * Every request and every row of a batch carries one of these objects, so their two methods
 * decide how fast the codec is. tokenwire/sglang/_time_stats.py describes the class in a recipe
 * and checks the result against the live methods. Whatever a recipe does not cover, such as an
 * active trace, goes to those methods. */
#include "module.h"

enum {
    CLASS,
    GATES,
    TEMPLATE,
    COPIED,
    MODE_KEY,
    MODES,
    TRACE_KEY,
    NULL_TRACE_CLASS,
    NULL_TRACE_STATE,
    CLOCK_KEY,
    CLOCK_GLOBALS,
    CLOCK_NAME,
    SLOW_TO_STATE,
    SLOW_FROM_STATE,
    PART_COUNT,
};

typedef struct state_recipe {
    PyObject_HEAD
    PyObject *parts; /* the Recipe tuple */
} state_recipe;

#define PART(name) PyTuple_GET_ITEM(self->parts, name)

/* Steps return 1, 0 if the recipe does not cover the case, or -1 with an exception. */

/* Steals `value`, which may be NULL after an error. */
static int store(PyObject *dict, PyObject *key, PyObject *value)
{
    int status = value ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(value);
    return status < 0 ? -1 : 1;
}

static PyObject *instance_with(PyObject *cls, PyObject *attributes)
{
    PyObject *instance = ((PyTypeObject *)cls)->tp_alloc((PyTypeObject *)cls, 0);
    if (instance && attributes && PyObject_GenericSetDict(instance, attributes, NULL) < 0)
        Py_CLEAR(instance);
    return instance;
}

/* The module rebinds its clock offset as it runs, so it is looked up each time. Borrowed. */
static PyObject *clock_offset(const state_recipe *self)
{
    PyObject *offset = PyDict_GetItem(PART(CLOCK_GLOBALS), PART(CLOCK_NAME));
    return offset && PyFloat_CheckExact(offset) ? offset : NULL;
}

/* Sending */

static int is_true(PyObject *object, PyObject *name)
{
    PyObject *value = PyObject_GetAttr(object, name);
    int truth = value ? PyObject_IsTrue(value) : -1;
    Py_XDECREF(value);
    return truth;
}

static int has_state(const state_recipe *self, PyObject *object)
{
    Py_ssize_t count = PyTuple_GET_SIZE(PART(GATES));
    int open = count == 0;
    for (Py_ssize_t i = 0; open == 0 && i < count; i++)
        open = is_true(object, PyTuple_GET_ITEM(PART(GATES), i));
    return open;
}

static int export_mode(const state_recipe *self, PyObject *object, PyObject *state)
{
    PyObject *mode = PyObject_GetAttr(object, PART(MODE_KEY)), *value, *member;
    int result = mode ? 0 : -1;
    for (Py_ssize_t i = 0; result == 0 && PyDict_Next(PART(MODES), &i, &value, &member);) {
        if (member == mode)
            result = store(state, PART(MODE_KEY), Py_NewRef(value));
    }
    Py_XDECREF(mode);
    return result;
}

static int export_trace(const state_recipe *self, PyObject *object, PyObject *state)
{
    PyObject *trace = PyObject_GetAttr(object, PART(TRACE_KEY));
    if (!trace)
        return -1;
    bool is_null = (PyObject *)Py_TYPE(trace) == PART(NULL_TRACE_CLASS);
    Py_DECREF(trace);
    return is_null ? store(state, PART(TRACE_KEY), PyDict_Copy(PART(NULL_TRACE_STATE))) : 0;
}

static int fill_state(const state_recipe *self, PyObject *object, PyObject *state)
{
    int result = 1;
    for (Py_ssize_t i = 0; result > 0 && i < PyTuple_GET_SIZE(PART(COPIED)); i++) {
        PyObject *name = PyTuple_GET_ITEM(PART(COPIED), i);
        result = store(state, name, PyObject_GetAttr(object, name));
    }
    if (result > 0 && PART(MODE_KEY) != Py_None)
        result = export_mode(self, object, state);
    if (result > 0 && PART(TRACE_KEY) != Py_None)
        result = export_trace(self, object, state);
    if (result > 0 && PART(CLOCK_KEY) != Py_None) {
        PyObject *offset = clock_offset(self);
        result = offset ? store(state, PART(CLOCK_KEY), Py_NewRef(offset)) : 0;
    }
    return result;
}

static PyObject *recipe_to_state(state_recipe *self, PyObject *object)
{
    int result = has_state(self, object);
    if (result <= 0)
        return result == 0 ? PyDict_New() : NULL;
    PyObject *state = PyDict_Copy(PART(TEMPLATE));
    result = state ? fill_state(self, object, state) : -1;
    if (result > 0)
        return state;
    Py_XDECREF(state);
    return result == 0 ? PyObject_CallOneArg(PART(SLOW_TO_STATE), object) : NULL;
}

/* Receiving */

static bool same_text(PyObject *a, PyObject *b)
{
    return a == b ||
           (PyUnicode_CheckExact(a) && PyUnicode_CheckExact(b) && PyUnicode_IS_ASCII(a) &&
            PyUnicode_IS_ASCII(b) && PyUnicode_GET_LENGTH(a) == PyUnicode_GET_LENGTH(b) &&
            memcmp(PyUnicode_DATA(a), PyUnicode_DATA(b), (size_t)PyUnicode_GET_LENGTH(a)) == 0);
}

/* Whether two dicts have the same keys in the same order, and, if asked, identical values. */
static bool same_layout(PyObject *a, PyObject *b, bool values_too)
{
    if (!PyDict_CheckExact(a) || PyDict_GET_SIZE(a) != PyDict_GET_SIZE(b))
        return false;
    PyObject *a_key, *a_value, *b_key, *b_value;
    for (Py_ssize_t i = 0, j = 0;
         PyDict_Next(a, &i, &a_key, &a_value) && PyDict_Next(b, &j, &b_key, &b_value);) {
        if ((values_too && a_value != b_value) || !same_text(a_key, b_key))
            return false;
    }
    return true;
}

/* A dict to change and to keep: `dict` itself if the caller's is the only reference to it. */
static PyObject *take_over(PyObject *dict)
{
    return Py_REFCNT(dict) == 1 ? Py_NewRef(dict) : PyDict_Copy(dict);
}

static bool has_float(PyObject *state, PyObject *key)
{
    PyObject *value = PyDict_GetItem(state, key);
    return value && PyFloat_CheckExact(value);
}

/* What a state's values become. All are borrowed, and NULL if the state has no such key. */
typedef struct imports {
    PyObject *our_offset, *mode, *trace;
} imports;

static bool is_covered(const state_recipe *self, PyObject *state, imports *found)
{
    if (!same_layout(state, PART(TEMPLATE), false))
        return false;
    if (PART(CLOCK_KEY) != Py_None) {
        found->our_offset = clock_offset(self);
        bool ok = found->our_offset && has_float(state, PART(CLOCK_KEY));
        for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(PART(COPIED)); i++)
            ok = has_float(state, PyTuple_GET_ITEM(PART(COPIED), i));
        if (!ok)
            return false;
    }
    if (PART(MODE_KEY) != Py_None) {
        PyObject *value = PyDict_GetItem(state, PART(MODE_KEY));
        found->mode =
            value && PyUnicode_CheckExact(value) ? PyDict_GetItem(PART(MODES), value) : NULL;
        if (!found->mode)
            return false;
    }
    if (PART(TRACE_KEY) == Py_None)
        return true;
    found->trace = PyDict_GetItem(state, PART(TRACE_KEY));
    return found->trace && same_layout(found->trace, PART(NULL_TRACE_STATE), true);
}

/* Moves each time that is set from the sender's monotonic clock to ours. */
static int import_times(const state_recipe *self, PyObject *state, double our_offset)
{
    double their_offset = PyFloat_AsDouble(PyDict_GetItem(state, PART(CLOCK_KEY)));
    int result = 1;
    for (Py_ssize_t i = 0; result > 0 && i < PyTuple_GET_SIZE(PART(COPIED)); i++) {
        PyObject *name = PyTuple_GET_ITEM(PART(COPIED), i);
        double time = PyFloat_AsDouble(PyDict_GetItem(state, name));
        if (time != 0)
            result = store(state, name, PyFloat_FromDouble(time + their_offset - our_offset));
    }
    return result;
}

static int import_trace(const state_recipe *self, PyObject *state, PyObject *trace_state)
{
    PyObject *attributes = take_over(trace_state);
    PyObject *trace = attributes ? instance_with(PART(NULL_TRACE_CLASS), attributes) : NULL;
    Py_XDECREF(attributes);
    return store(state, PART(TRACE_KEY), trace);
}

static PyObject *recipe_from_state(state_recipe *self, PyObject *state)
{
    if (PyDict_CheckExact(state) && PyDict_GET_SIZE(state) == 0)
        return instance_with(PART(CLASS), NULL);
    imports found = {0};
    if (!is_covered(self, state, &found))
        return PyObject_CallOneArg(PART(SLOW_FROM_STATE), state);

    double our_offset = found.our_offset ? PyFloat_AS_DOUBLE(found.our_offset) : 0;
    PyObject *attributes = take_over(state);
    int result = attributes ? 1 : -1;
    if (result > 0 && found.our_offset)
        result = import_times(self, attributes, our_offset);
    if (result > 0 && found.mode)
        result = store(attributes, PART(MODE_KEY), Py_NewRef(found.mode));
    if (result > 0 && found.trace)
        result = import_trace(self, attributes, found.trace);
    PyObject *object = result > 0 ? instance_with(PART(CLASS), attributes) : NULL;
    Py_XDECREF(attributes);
    return object;
}

/* The type */

static PyObject *recipe_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyTypeObject *const expected[PART_COUNT] = {
        [CLASS] = &PyType_Type,
        [GATES] = &PyTuple_Type,
        [TEMPLATE] = &PyDict_Type,
        [COPIED] = &PyTuple_Type,
        [MODES] = &PyDict_Type,
        [NULL_TRACE_CLASS] = &PyType_Type,
        [NULL_TRACE_STATE] = &PyDict_Type,
        [CLOCK_GLOBALS] = &PyDict_Type,
    };
    bool ok = PyTuple_GET_SIZE(args) == PART_COUNT;
    for (Py_ssize_t i = 0; ok && i < PART_COUNT; i++)
        ok = !expected[i] || PyObject_TypeCheck(PyTuple_GET_ITEM(args, i), expected[i]);
    if (!ok)
        return PyErr_Format(PyExc_TypeError, "not the parts of a recipe: %R", args);
    state_recipe *self = (state_recipe *)type->tp_alloc(type, 0);
    if (self)
        self->parts = Py_NewRef(args);
    return (PyObject *)self;
}

static int recipe_traverse(state_recipe *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->parts);
    return 0;
}

static void recipe_dealloc(state_recipe *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->parts);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"to_state", AS_METHOD(recipe_to_state), METH_O, NULL},
    {"from_state", AS_METHOD(recipe_from_state), METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, recipe_new},
    {Py_tp_traverse, recipe_traverse},
    {Py_tp_dealloc, recipe_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec state_recipe_spec = {
    .name = "tokenwire._core.StateRecipe",
    .basicsize = sizeof(state_recipe),
    .flags = FINAL_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
