/* jansson's reading and writing, by tokenwire/_json_text.py. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <jansson.h>

#include "cli/output.h"
#include "wire/writer.h"

/* Takes `arguments`. The functions return their complaints, so an exception is the end. */
static PyObject *call(const char *name, PyObject *arguments)
{
    static PyObject *module;
    if (!module)
        module = PyImport_ImportModule("tokenwire._json_text");
    PyObject *function = module && arguments ? PyObject_GetAttrString(module, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    if (!result && !PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Print();
        exit(EXIT_FAILURE);
    }
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return present(result);
}

/* Finds the end of an object or an array in a stream, since Python reads only whole texts. */
typedef struct extent {
    size_t depth;
    bool in_string, is_escaped;
} extent;

static bool is_last(extent *e, uint8_t byte)
{
    if (e->in_string) {
        e->in_string = e->is_escaped || byte != '"';
        e->is_escaped = !e->is_escaped && byte == '\\';
        return byte == '\n'; /* which is an error, and had better not swallow the stream */
    }
    e->in_string = byte == '"';
    e->depth += byte == '{' || byte == '[';
    return (byte == '}' || byte == ']') && --e->depth == 0;
}

json_t *json_load_callback(size_t (*read)(void *buffer, size_t capacity, void *user), void *user,
                           size_t flags, json_error_t *error)
{
    tw_error memory = {0};
    tw_writer w = tw_writer_on_heap(SIZE_MAX / 2, &memory);
    extent e = {0};
    for (bool is_whole = false; !is_whole && tw_reserve(&w, 1) && read(w.pos, 1, user) == 1;
         w.pos++)
        is_whole = (flags & JSON_DISABLE_EOF_CHECK) && is_last(&e, *w.pos);
    PyObject *text = Py_BuildValue("(y#)", present(memory.status == TW_OK ? w.start : NULL),
                                   (Py_ssize_t)tw_writer_size(&w));
    free(w.start);

    PyObject *result = call("load", text), *json = NULL;
    const char *complaint = "";
    if (!PyArg_ParseTuple(result, "Osiii", &json, &complaint, &error->line, &error->column,
                          &error->position))
        PyErr_Print();
    (void)snprintf(error->text, sizeof error->text, "%s", complaint);
    json = *complaint ? NULL : Py_XNewRef(json);
    Py_DECREF(result);
    return json;
}

static PyObject *dump(const json_t *json, size_t flags)
{
    return call("dump", Py_BuildValue("(Oki)", json, flags / JSON_INDENT(1),
                                      (int)(flags & JSON_ENSURE_ASCII)));
}

int json_dump_callback(const json_t *json, int (*write)(const char *text, size_t size, void *user),
                       void *user, size_t flags)
{
    PyObject *text = dump(json, flags);
    const int status = write(PyBytes_AS_STRING(text), (size_t)PyBytes_GET_SIZE(text), user);
    Py_DECREF(text);
    return status;
}

char *json_dumps(const json_t *json, size_t flags)
{
    PyObject *text = dump(json, flags);
    char *copy = present(strdup(PyBytes_AS_STRING(text)));
    Py_DECREF(text);
    return copy;
}
