#include "codec/check.h"

/* Results here are 1, 0 for a value that does not fit, or -1 with an exception. */

/* A numpy scalar counts as the number that it holds. */
static int is_foreign_scalar(const walk *w, tw_kind kind, PyObject *value)
{
    if (core_handles(w->core, Py_TYPE(value)))
        return 0;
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

/* A RemoteError fits wherever the exception that it stands for might have. */
static bool stands_in_for(const walk *w, void *cls, PyObject *value)
{
    return Py_IS_TYPE(value, w->core->state->remote_error_type) &&
           PyExceptionClass_Check((PyObject *)cls);
}

static int has_shape(const walk *w, const tw_type *type, PyObject *value);

static int has_some_shape(const walk *w, const tw_type *type, PyObject *value)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < tw_option_count(type); i++)
        result = has_shape(w, tw_option(type, i), value);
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
    case TW_KIND_CHECKED:     return has_some_shape(w, type->members[1].type, value);
    case TW_KIND_CONTENTS:
    case TW_KIND_CLASS:       return stands_in_for(w, type->user, value) ? 1 : PyObject_IsInstance(value, type->user);
    case TW_KIND_ENUM:
    case TW_KIND_RECORD:
    case TW_KIND_TENSOR:
    case TW_KIND_NDARRAY:     return PyObject_TypeCheck(value, binding_of(type)->cls) || stands_in_for(w, binding_of(type)->cls, value);
    default:                  return 1;
    }
    /* clang-format on */
}

/* The commonest ways to fit, which run no Python code. */
TW_INLINE bool fits_at_once(const tw_type *type, PyObject *value)
{
    const PyTypeObject *cls = Py_TYPE(value);
    for (size_t i = 0; i < tw_option_count(type); i++) {
        const tw_type *option = tw_option(type, i);
        const tw_kind kind = option->kind;
        if (kind == TW_KIND_RECORD || kind == TW_KIND_ENUM ? cls == binding_of(option)->cls
            : kind == TW_KIND_STR                          ? cls == &PyUnicode_Type
            : kind == TW_KIND_INT                          ? cls == &PyLong_Type
            : kind == TW_KIND_FLOAT ? cls == &PyFloat_Type
                                    : kind == TW_KIND_NIL && value == Py_None)
            return true;
    }
    return false;
}

static bool all_fit_at_once(const tw_type *type, PyObject *list)
{
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++) {
        if (!fits_at_once(type, PyList_GET_ITEM(list, i)))
            return false;
    }
    return true;
}

static bool holds_pairs(const tw_type *type)
{
    return type->kind == TW_KIND_DICT || (type->kind == TW_KIND_CONTENTS && type->count == 2);
}

static bool check_item(walk *w, step *s, const tw_type *type, PyObject *item)
{
    if (!holds_pairs(type)) {
        size_t member = type->kind == TW_KIND_FIXED_TUPLE ? (size_t)s->index : 0;
        return check_value(w, type->members[member].type, item);
    }
    s->key = PyTuple_GET_ITEM(item, 0);
    return check_value(w, type->members[0].type, s->key) &&
           check_value(w, type->members[1].type, PyTuple_GET_ITEM(item, 1));
}

static bool check_items(walk *w, const tw_type *type, PyObject *value)
{
    /* A copy, which no callback can change. */
    PyObject *items = holds_pairs(type) ? PyDict_Items(value)
                      : type->kind == TW_KIND_FIXED_TUPLE
                          ? PyTuple_GetSlice(value, 0, Py_SIZE(value))
                          : PySequence_List(value);
    step s;
    bool ok = items ? walk_enter(w, &s, NULL, 0) : !!walk_fail_from_callback(w);
    if (ok) {
        for (s.index = 0; ok && s.index < Py_SIZE(items); s.index++)
            ok = check_item(w, &s, type, PySequence_Fast_GET_ITEM(items, s.index));
        walk_leave(w);
    }
    Py_XDECREF(items);
    return ok;
}

/* An attribute, or a key of a TypedDict. One that an object was never given has nothing to fit. Nor
 * has a None in an object whose class chooses its state, which often has that for a lock or a file.
 */
static bool check_member(walk *w, const tw_type *type, size_t index, PyObject *name,
                         PyObject *object)
{
    const tw_member *member = &type->members[index];
    const bool is_key = type->user == &PyDict_Type;
    PyObject *value =
        is_key ? Py_XNewRef(PyDict_GetItemWithError(object, name)) : PyObject_GetAttr(object, name);
    if (!value && PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_AttributeError))
        return walk_fail_from_callback(w);
    if (!value) {
        PyErr_Clear();
        return !is_key || member->optional || walk_fail(w, "this key is required");
    }
    bool fits = (type->has_own_state && value == Py_None) || check_value(w, member->type, value);
    Py_DECREF(value);
    return fits;
}

bool check_members(walk *w, const tw_type *type, PyObject *object)
{
    step s;
    if (!walk_enter(w, &s, type, 0))
        return false;
    bool ok = true;
    for (s.index = 0; ok && (size_t)s.index < type->count; s.index++) {
        PyObject *name = type->kind == TW_KIND_RECORD /* which may have others on the wire */
                             ? Py_NewRef(PyTuple_GET_ITEM(binding_of(type)->fields, s.index))
                             : text_decode(&w->core->texts, type->members[s.index].name);
        ok = name && check_member(w, type, (size_t)s.index, name, object);
        Py_XDECREF(name);
    }
    walk_leave(w);
    return ok;
}

static bool meets_constraints(const walk *w, const tw_type *type, PyObject *value)
{
    PyObject *result =
        type->user == Py_None ? Py_NewRef(Py_None) : PyObject_CallOneArg(type->user, value);
    Py_XDECREF(result);
    return result || walk_fail_from_callback(w);
}

bool check_narrowing(walk *w, const tw_type *type, PyObject *value)
{
    const tw_type *narrow = type->members[1].type;
    return (narrow == tw_wire_type(type) || check_value(w, narrow, value)) &&
           meets_constraints(w, type, value);
}

static bool check_object(walk *w, const tw_type *type, PyObject *value)
{
    return type->count == 0 || (type->members[0].name.data ? check_members(w, type, value)
                                                           : check_items(w, type, value));
}

/* While a union tries further choices, each object is checked once for each type. Otherwise a tree
 * of two TypedDicts would take twice as long for each level. `w->verdicts` has the object, which
 * keeps its address in use, and its error or None. */
static TW_NOINLINE bool check_object_once(walk *w, const tw_type *type, PyObject *value)
{
    const void *pair[] = {type, value};
    PyObject *key = bytes_of_span((tw_span){(const uint8_t *)pair, sizeof pair});
    PyObject *verdict = key ? Py_XNewRef(PyDict_GetItem(w->verdicts, key)) : NULL;
    if (key && !verdict) {
        PyObject *error = check_object(w, type, value) ? Py_NewRef(Py_None) : take_exception();
        verdict = PyTuple_Pack(2, value, error);
        Py_DECREF(error);
        if (verdict && PyDict_SetItem(w->verdicts, key, verdict) < 0)
            Py_CLEAR(verdict);
    }
    const bool fits = verdict && PyTuple_GET_ITEM(verdict, 1) == Py_None;
    if (verdict && !fits)
        restore_exception(Py_NewRef(PyTuple_GET_ITEM(verdict, 1)));
    Py_XDECREF(verdict);
    Py_XDECREF(key);
    return fits;
}

static bool check_contents(walk *w, const tw_type *type, PyObject *value)
{
    if (type->kind == TW_KIND_CHECKED)
        return check_value(w, type->members[1].type, value) && meets_constraints(w, type, value);
    if (type->kind == TW_KIND_CONTENTS)
        return (w->verdicts ? check_object_once : check_object)(w, type, value);
    return type->kind < TW_KIND_LIST || type->kind > TW_KIND_DICT || check_items(w, type, value);
}

static bool check_again(walk *w, const tw_type *type, PyObject *value)
{
    if (w->verdicts)
        return check_contents(w, type, value);
    w->verdicts = PyDict_New();
    const bool fits = w->verdicts && check_contents(w, type, value);
    Py_CLEAR(w->verdicts);
    return fits;
}

static TW_NOINLINE bool check_choices(walk *w, const tw_type *type, PyObject *value)
{
    bool is_union = type->kind == TW_KIND_UNION;
    /* Why the first choice of the right shape failed, which says more than "no choice fits". */
    PyObject *reason = NULL;
    for (size_t i = 0; i < (is_union ? type->count : 1); i++) {
        const tw_type *choice = is_union ? type->members[i].type : type;
        int shape = has_shape(w, choice, value);
        if (shape == 0)
            continue;
        bool fits = shape > 0 ? (reason ? check_again : check_contents)(w, choice, value)
                              : !!walk_fail_from_callback(w);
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

bool check_value(walk *w, const tw_type *type, PyObject *value)
{
    const bool is_list = type->kind == TW_KIND_LIST && PyList_CheckExact(value);
    return type->open ||
           (is_list ? all_fit_at_once(type->members[0].type, value) : fits_at_once(type, value)) ||
           check_choices(w, type, value);
}
