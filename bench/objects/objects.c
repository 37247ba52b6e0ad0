/* The benchmark's floor for a decoder: make a message's objects, with nothing to parse or check.
 *
 * `copy` makes anew whatever a decoder has to. It shares what a decoder could: None, booleans,
 * small integers, enum members and interned strings.
 */

#include <Python.h>

static PyObject *array_type, *enum_type, *struct_type;

static PyObject *copy(PyObject *value);

static PyObject *copy_text(PyObject *text)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    if (length <= 1 || PyUnicode_CHECK_INTERNED(text))
        return Py_NewRef(text);
    PyObject *made = PyUnicode_New(length, PyUnicode_MAX_CHAR_VALUE(text));
    if (made)
        memcpy(PyUnicode_DATA(made), PyUnicode_DATA(text), (size_t)length * PyUnicode_KIND(text));
    return made;
}

/* Inlined into the loops, which would otherwise spend their time on calls. */
static inline PyObject *copy_item(PyObject *value)
{
    if (value == Py_None || PyBool_Check(value))
        return Py_NewRef(value);
    if (PyFloat_CheckExact(value))
        return PyFloat_FromDouble(PyFloat_AS_DOUBLE(value));
    if (PyLong_CheckExact(value)) {
        long long number = PyLong_AsLongLong(value);
        return number == -1 && PyErr_Occurred() ? NULL : PyLong_FromLongLong(number);
    }
    return PyUnicode_CheckExact(value) ? copy_text(value) : copy(value);
}

static PyObject *copy_list(PyObject *list)
{
    Py_ssize_t size = PyList_GET_SIZE(list);
    PyObject *made = PyList_New(size);
    for (Py_ssize_t i = 0; made && i < size; i++) {
        PyObject *item = copy_item(PyList_GET_ITEM(list, i));
        if (item)
            PyList_SET_ITEM(made, i, item);
        else
            Py_CLEAR(made);
    }
    return made;
}

static PyObject *copy_dict(PyObject *dict)
{
    PyObject *made = PyDict_Copy(dict), *key, *value;
    for (Py_ssize_t position = 0; made && PyDict_Next(dict, &position, &key, &value);) {
        PyObject *item = copy_item(value);
        if (!item || (item != value && PyDict_SetItem(made, key, item) < 0))
            Py_CLEAR(made);
        Py_XDECREF(item);
    }
    return made;
}

/* A struct's fields are its slots, which follow the object's head. */
static PyObject *copy_struct(PyObject *record)
{
    PyTypeObject *type = Py_TYPE(record);
    size_t count = ((size_t)type->tp_basicsize - sizeof(PyObject)) / sizeof(PyObject *);
    PyObject *made = type->tp_alloc(type, 0);
    for (size_t i = 0; made && i < count; i++) {
        PyObject *field = copy_item(((PyObject **)(record + 1))[i]);
        if (field)
            ((PyObject **)(made + 1))[i] = field;
        else
            Py_CLEAR(made);
    }
    return made;
}

static PyObject *copy_instance(PyObject *instance)
{
    PyObject *attributes = PyObject_GenericGetDict(instance, NULL);
    if (!attributes)
        return NULL;
    Py_SETREF(attributes, copy_dict(attributes));
    if (!attributes)
        return NULL;
    PyObject *made = Py_TYPE(instance)->tp_alloc(Py_TYPE(instance), 0);
    if (made && PyObject_GenericSetDict(made, attributes, NULL) < 0)
        Py_CLEAR(made);
    Py_DECREF(attributes);
    return made;
}

static PyObject *copy(PyObject *value)
{
    if (PyList_CheckExact(value))
        return copy_list(value);
    if (PyDict_CheckExact(value))
        return copy_dict(value);
    if (Py_IS_TYPE(value, (PyTypeObject *)array_type))
        return PySequence_Repeat(value, 1);
    if (PyObject_TypeCheck(value, (PyTypeObject *)struct_type))
        return copy_struct(value);
    if (PyObject_TypeCheck(value, (PyTypeObject *)enum_type))
        return Py_NewRef(value);
    return copy_instance(value);
}

/* A decoder makes no garbage, so it can put off collections. */
static PyObject *module_copy(PyObject *Py_UNUSED(module), PyObject *value)
{
    int was_enabled = PyGC_Disable();
    PyObject *made = copy_item(value);
    if (was_enabled)
        PyGC_Enable();
    return made;
}

static PyObject *import_from(const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return value;
}

static PyMethodDef methods[] = {{"copy", module_copy, METH_O, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "bench_objects", .m_size = -1,
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit_bench_objects(void) /* NOLINT(misc-use-internal-linkage) */
{
    array_type = import_from("array", "array");
    enum_type = array_type ? import_from("enum", "Enum") : NULL;
    struct_type = enum_type ? import_from("msgspec", "Struct") : NULL;
    return struct_type ? PyModule_Create(&definition) : NULL;
}
