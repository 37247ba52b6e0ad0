/* jansson's values, as Python's. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <jansson.h>
#include <math.h>

#include "cli/output.h"

#define MUTABLE(json) ((json_t *)(json))

/* NULL stays NULL only for a value that JSON cannot hold. */
static json_t *made(json_t *json)
{
    if (!json && PyErr_ExceptionMatches(PyExc_MemoryError))
        present(NULL);
    if (!json)
        PyErr_Clear();
    return json;
}

static int status_of(int result)
{
    return result == 0 || made(NULL) ? 0 : -1;
}

json_t *json_incref(json_t *json)
{
    return Py_XNewRef(json);
}

void json_decref(json_t *json)
{
    Py_XDECREF(json);
}

bool json_equal(const json_t *a, const json_t *b)
{
    return a && b && PyObject_RichCompareBool(MUTABLE(a), MUTABLE(b), Py_EQ) > 0;
}

/* clang-format off */
bool json_is_object(const json_t *json) { return json && json->ob_type == &PyDict_Type; }
bool json_is_array(const json_t *json) { return json && json->ob_type == &PyList_Type; }
bool json_is_string(const json_t *json) { return json && json->ob_type == &PyUnicode_Type; }
bool json_is_integer(const json_t *json) { return json && json->ob_type == &PyLong_Type; }
bool json_is_real(const json_t *json) { return json && json->ob_type == &PyFloat_Type; }
bool json_is_boolean(const json_t *json) { return json && json->ob_type == &PyBool_Type; }
bool json_is_true(const json_t *json) { return json == Py_True; }
bool json_is_null(const json_t *json) { return json == Py_None; }

json_t *json_null(void) { return Py_NewRef(Py_None); }
json_t *json_boolean(bool value) { return PyBool_FromLong(value); }
json_t *json_integer(json_int_t value) { return made(PyLong_FromLongLong(value)); }
json_t *json_real(double value) { return isfinite(value) ? made(PyFloat_FromDouble(value)) : NULL; }
json_t *json_string(const char *text) { return text ? json_stringn(text, strlen(text)) : NULL; }
json_t *json_array(void) { return made(PyList_New(0)); }
json_t *json_object(void) { return made(PyDict_New()); }
/* clang-format on */

json_t *json_stringn(const char *text, size_t size)
{
    return text ? made(PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, NULL)) : NULL;
}

json_t *json_sprintf(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    json_t *json = json_stringn(present(size < 0 ? NULL : text), (size_t)size);
    free(text);
    return json;
}

json_int_t json_integer_value(const json_t *json)
{
    return json_is_integer(json) ? PyLong_AsLongLong(MUTABLE(json)) : 0;
}

double json_real_value(const json_t *json)
{
    return json_is_real(json) ? PyFloat_AS_DOUBLE(MUTABLE(json)) : 0;
}

static tw_text text_of(const json_t *json)
{
    Py_ssize_t size = 0;
    const char *text = json_is_string(json) ? PyUnicode_AsUTF8AndSize(MUTABLE(json), &size) : NULL;
    if (!text && PyErr_Occurred())
        (void)made(NULL);
    return (tw_text){text, text ? (size_t)size : 0};
}

const char *json_string_value(const json_t *json)
{
    return text_of(json).data;
}

size_t json_string_length(const json_t *json)
{
    return text_of(json).size;
}

/* Arrays */

size_t json_array_size(const json_t *array)
{
    return json_is_array(array) ? (size_t)PyList_GET_SIZE(MUTABLE(array)) : 0;
}

json_t *json_array_get(const json_t *array, size_t index)
{
    return index < json_array_size(array) ? PyList_GET_ITEM(MUTABLE(array), index) : NULL;
}

int json_array_append_new(json_t *array, json_t *item)
{
    const int status = json_is_array(array) && item ? status_of(PyList_Append(array, item)) : -1;
    Py_XDECREF(item);
    return status;
}

/* Objects */

/* A key of any bytes. */
static json_t *unchecked_key(const char *key, size_t size)
{
    return present(PyUnicode_DecodeUTF8(key ? key : "", (Py_ssize_t)size, "surrogateescape"));
}

size_t json_object_size(const json_t *object)
{
    return json_is_object(object) ? (size_t)PyDict_GET_SIZE(MUTABLE(object)) : 0;
}

json_t *json_object_getn(const json_t *object, const char *key, size_t size)
{
    if (!json_is_object(object))
        return NULL;
    json_t *name = unchecked_key(key, size), *item = PyDict_GetItem(MUTABLE(object), name);
    Py_DECREF(name);
    return item;
}

json_t *json_object_get(const json_t *object, const char *key)
{
    return key ? json_object_getn(object, key, strlen(key)) : NULL;
}

/* It takes `key` and `item`. */
static int set_item(json_t *object, json_t *key, json_t *item)
{
    const bool is_valid = json_is_object(object) && key && item;
    const int status = is_valid ? status_of(PyDict_SetItem(object, key, item)) : -1;
    Py_XDECREF(key);
    Py_XDECREF(item);
    return status;
}

int json_object_set_new(json_t *object, const char *key, json_t *item)
{
    return set_item(object, json_string(key), item);
}

int json_object_setn_new(json_t *object, const char *key, size_t size, json_t *item)
{
    return set_item(object, json_stringn(key, size), item);
}

int json_object_setn_new_nocheck(json_t *object, const char *key, size_t size, json_t *item)
{
    return set_item(object, unchecked_key(key, size), item);
}

int json_object_update_new(json_t *object, json_t *other)
{
    const bool is_valid = json_is_object(object) && json_is_object(other);
    const int status = is_valid ? status_of(PyDict_Update(object, other)) : -1;
    Py_XDECREF(other);
    return status;
}

int json_object_del(json_t *object, const char *key)
{
    return json_is_object(object) ? status_of(PyDict_DelItemString(object, key)) : -1;
}

bool json_object_next(const json_t *object, ssize_t *position, const char **key, json_t **item)
{
    json_t *name;
    if (!json_is_object(object) || !PyDict_Next(MUTABLE(object), position, &name, item))
        return false;
    const char *text = json_string_value(name);
    *key = text ? text : ""; /* an unchecked key may have no UTF-8 */
    return true;
}

/* json_pack. After a failure it goes on, so that it takes every reference that it was given. */

typedef struct packer {
    const char *format;
    va_list arguments;
} packer;

static bool take(packer *p, char letter)
{
    p->format += strspn(p->format, " ");
    const bool is_next = *p->format == letter;
    p->format += is_next;
    return is_next;
}

static json_t *pack_string(packer *p)
{
    const char *text = va_arg(p->arguments, const char *);
    json_t *json =
        take(p, '%') ? json_stringn(text, va_arg(p->arguments, size_t)) : json_string(text);
    if (!take(p, '+'))
        return json;
    json_t *rest = pack_string(p);
    json_t *whole = json && rest ? made(PyUnicode_Concat(json, rest)) : NULL;
    Py_XDECREF(json);
    Py_XDECREF(rest);
    return whole;
}

static json_t *pack_value(packer *p);

static json_t *pack_container(packer *p, json_t *container, char end)
{
    bool ok = true;
    while (!take(p, end)) {
        json_t *key = end == '}' ? pack_value(p) : NULL, *item = pack_value(p);
        if (take(p, '*') && !item)
            Py_XDECREF(key);
        else
            ok &= !(end == '}' ? set_item(container, key, item)
                               : json_array_append_new(container, item));
    }
    if (!ok)
        Py_CLEAR(container);
    return container;
}

static json_t *pack_value(packer *p)
{
    json_t *json = NULL;
    if (take(p, '{'))
        json = pack_container(p, json_object(), '}');
    else if (take(p, '['))
        json = pack_container(p, json_array(), ']');
    else if (take(p, 's'))
        json = pack_string(p);
    else if (take(p, 'o'))
        json = va_arg(p->arguments, json_t *);
    else if (take(p, 'O'))
        json = json_incref(va_arg(p->arguments, json_t *));
    else if (take(p, 'i'))
        json = json_integer(va_arg(p->arguments, int));
    else if (take(p, 'I'))
        json = json_integer(va_arg(p->arguments, json_int_t));
    else if (take(p, 'b'))
        json = json_boolean(va_arg(p->arguments, int));
    else
        Py_FatalError("json_pack has been given a format that jansson.h does not list");
    return take(p, '?') && !json ? json_null() : json;
}

json_t *json_pack(const char *format, ...)
{
    packer p = {.format = format};
    va_start(p.arguments, format);
    json_t *json = pack_value(&p);
    va_end(p.arguments);
    return json;
}
