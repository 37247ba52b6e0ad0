#include "codec/check.h"

/* Results here are 1, 0 for a value that does not fit, or -1 with an exception. */

/* A numpy scalar counts as the number that it holds. */
static int is_foreign_scalar(const walk *w, tw_kind kind, PyObject *value)
{
    PyObject *answer =
        PyObject_CallMethod(w->core->callbacks, "counts_as", "sO", tw_kind_name(kind), value);
    int result = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return result;
}

static int is_literal(PyObject *choices, PyObject *value)
{
    int result = 0;
    for (Py_ssize_t i = 0; result == 0 && i < PyTuple_GET_SIZE(choices); i++) {
        PyObject *choice = PyTuple_GET_ITEM(choices, i);
        if (Py_IS_TYPE(value, Py_TYPE(choice)))
            result = PyObject_RichCompareBool(value, choice, Py_EQ);
    }
    return result;
}

/* Whether `value` is the right sort of thing, whatever it contains. */
static int has_shape(const walk *w, const tw_type *type, PyObject *value)
{
    bool is_int = PyLong_Check(value) && !PyBool_Check(value);
    /* clang-format off */
    switch (type->kind) {
    case TW_KIND_NIL:         return value == Py_None;
    case TW_KIND_BOOL:        return PyBool_Check(value) ? 1 : is_foreign_scalar(w, type->kind, value);
    case TW_KIND_INT:         return is_int ? 1 : is_foreign_scalar(w, type->kind, value);
    case TW_KIND_FLOAT:       return is_int || PyFloat_Check(value) ? 1 : is_foreign_scalar(w, type->kind, value);
    case TW_KIND_STR:         return PyUnicode_Check(value) != 0;
    case TW_KIND_BYTES:       return PyBytes_Check(value) != 0;
    case TW_KIND_LIST:        return PyList_Check(value) != 0;
    case TW_KIND_SET:         return PySet_Check(value);
    case TW_KIND_FROZENSET:   return PyFrozenSet_Check(value);
    case TW_KIND_TUPLE:       return PyTuple_Check(value) != 0;
    case TW_KIND_FIXED_TUPLE: return PyTuple_Check(value) && (size_t)Py_SIZE(value) == type->count;
    case TW_KIND_DICT:        return PyDict_Check(value) != 0;
    case TW_KIND_LITERAL:     return is_literal(type->user, value);
    case TW_KIND_ARRAY:       return PyObject_TypeCheck(value, w->core->state->array_type);
    case TW_KIND_CLASS:       return PyObject_IsInstance(value, type->user);
    case TW_KIND_ENUM:
    case TW_KIND_RECORD:
    case TW_KIND_TENSOR:
    case TW_KIND_NDARRAY:     return PyObject_TypeCheck(value, binding_of(type)->cls);
    default:                  return 1;
    }
    /* clang-format on */
}

static bool check_item(walk *w, step *s, const tw_type *type, PyObject *item)
{
    if (type->kind != TW_KIND_DICT) {
        size_t member = type->kind == TW_KIND_FIXED_TUPLE ? (size_t)s->index : 0;
        return check_value(w, type->members[member].type, item);
    }
    s->key = PyTuple_GET_ITEM(item, 0);
    return check_value(w, type->members[0].type, s->key) &&
           check_value(w, type->members[1].type, PyTuple_GET_ITEM(item, 1));
}

static bool check_contents(walk *w, const tw_type *type, PyObject *value)
{
    if (type->kind < TW_KIND_LIST || type->kind > TW_KIND_DICT)
        return true;
    /* A copy, which no callback can change. */
    PyObject *items = type->kind == TW_KIND_DICT ? PyDict_Items(value)
                      : type->kind == TW_KIND_FIXED_TUPLE
                          ? PyTuple_GetSlice(value, 0, Py_SIZE(value))
                          : PySequence_List(value);
    step s;
    bool ok = items && walk_enter(w, &s, NULL, 0);
    if (ok) {
        for (s.index = 0; ok && s.index < Py_SIZE(items); s.index++)
            ok = check_item(w, &s, type, PySequence_Fast_GET_ITEM(items, s.index));
        walk_leave(w);
    }
    Py_XDECREF(items);
    return ok;
}

bool check_value(walk *w, const tw_type *type, PyObject *value)
{
    if (type->open)
        return true;
    bool is_union = type->kind == TW_KIND_UNION;
    /* Why the first choice of the right shape failed, which says more than "no choice fits". */
    PyObject *reason = NULL;
    for (size_t i = 0; i < (is_union ? type->count : 1); i++) {
        const tw_type *choice = is_union ? type->members[i].type : type;
        int shape = has_shape(w, choice, value);
        if (shape == 0)
            continue;
        bool fits = shape > 0 ? check_contents(w, choice, value) : !!walk_fail_from_callback(w);
        if (fits || !PyErr_ExceptionMatches(w->error_type)) {
            Py_XDECREF(reason);
            return fits;
        }
        if (reason)
            PyErr_Clear();
        else
            reason = take_exception();
    }
    if (!reason)
        return walk_fail_mismatch(w, type, value);
    restore_exception(reason);
    return false;
}
