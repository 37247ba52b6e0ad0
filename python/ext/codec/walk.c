#include "codec/walk.h"

#include "schema/describe.h"

/* Steps shown at each end of a long path. */
enum {
    PATH_ENDS = 8,
};

static bool is_quotable(PyObject *value)
{
    int overflow = 0;
    if (PyLong_CheckExact(value))
        return PyLong_AsLongLongAndOverflow(value, &overflow) != -1 || !overflow;
    return PyUnicode_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value);
}

static PyObject *step_text(const step *s)
{
    if (s->record) {
        const char *type = s->parent ? "" : (const char *)s->record->name.data;
        if (s->index < 0)
            return PyUnicode_FromString(type);
        return PyUnicode_FromFormat("%s.%s", type, s->record->members[s->index].name.data);
    }
    if (s->key && is_quotable(s->key))
        return PyUnicode_FromFormat("[%.60R]", s->key);
    if (s->key)
        return PyUnicode_FromFormat("[<%s>]", Py_TYPE(s->key)->tp_name);
    return s->index < 0 ? PyUnicode_FromString("") : PyUnicode_FromFormat("[%zd]", s->index);
}

PyObject *walk_path(const walk *w)
{
    PyObject *path = PyUnicode_FromString("");
    unsigned level = w->depth;
    for (const step *s = w->at; s && path; s = s->parent, level--) {
        bool shown = level <= PATH_ENDS || level > w->depth - PATH_ENDS;
        if (!shown && level != PATH_ENDS + 1)
            continue;
        PyObject *text = shown ? step_text(s) : PyUnicode_FromString("...");
        Py_SETREF(path, text ? PyUnicode_Concat(text, path) : NULL);
        Py_XDECREF(text);
    }
    return path;
}

void *walk_fail(const walk *w, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *problem = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);

    PyObject *path = problem ? walk_path(w) : NULL;
    if (path)
        PyErr_Format(w->error_type, "%U%s%U", path, PyUnicode_GET_LENGTH(path) ? ": " : "",
                     problem);
    Py_XDECREF(path);
    Py_XDECREF(problem);
    return NULL;
}

PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

void restore_exception(PyObject *exception)
{
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
}

void *walk_fail_from_callback(const walk *w)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return NULL;
    const module_state *state = w->core->state; /* both sides run the same checks on a state */
    bool ours =
        PyErr_ExceptionMatches(state->encode_error) || PyErr_ExceptionMatches(state->decode_error);
    PyObject *cause = take_exception();
    if (ours) {
        walk_fail(w, "%S", cause);
        Py_SETREF(cause, PyException_GetCause(cause));
    } else {
        walk_fail(w, "%s: %S", Py_TYPE(cause)->tp_name, cause);
    }
    PyObject *error = take_exception();
    PyException_SetCause(error, cause);
    restore_exception(error);
    return NULL;
}

void *walk_fail_mismatch(const walk *w, const tw_type *expected, PyObject *value)
{
    tw_description type = tw_describe(expected);
    const char *found = value == Py_None ? "None" : Py_TYPE(value)->tp_name;
    if (is_quotable(value))
        return walk_fail(w, "expected %s, got %s %.60R", type.text, found, value);
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value))
        return walk_fail(w, "expected %s, got %s of length %zd", type.text, found, Py_SIZE(value));
    return walk_fail(w, "expected %s, got %s", type.text, found);
}

void *walk_fail_too_deep(const walk *w)
{
    if (w->trial)
        w->trial->gave_up = true;
    return walk_fail(w, "values nest deeper than the limit of %u", w->max_depth);
}

bool walk_repeat(walk *w, extent value, size_t size)
{
    if (!walk_has_room(w, value.height))
        return walk_fail_too_deep(w);
    if (w->values + value.values > tw_expansion_limit(size))
        return walk_fail(w, "shared references expand past the limit of %llu values",
                         (unsigned long long)tw_expansion_limit(size));
    walk_pass(w, value);
    return true;
}
