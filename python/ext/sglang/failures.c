/* What the plugin needs when a message is lost: the requests in its frame, the reason for their
 * failure notices, and a log that cannot be flooded. */
#include "module.h"

#include "router/log.h"
#include "sglang/protocol/notice.h"

/* Lone surrogates are kept, so that a rid matches the one that was sent. */
static PyObject *text_or_none(tw_span text)
{
    if (!text.data)
        Py_RETURN_NONE;
    const char *data = (const char *)text.data;
    PyObject *exact = PyUnicode_DecodeUTF8(data, (Py_ssize_t)text.size, "surrogatepass");
    if (exact || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        return exact;
    PyErr_Clear();
    return PyUnicode_DecodeUTF8(data, (Py_ssize_t)text.size, "replace");
}

static void append(void *list, const tw_lost_request *request)
{
    if (PyErr_Occurred())
        return;
    PyObject *rid = text_or_none(request->rid);
    PyObject *pair = rid ? Py_BuildValue("NN", rid, text_or_none(request->route)) : NULL;
    if (pair)
        PyList_Append(list, pair);
    Py_XDECREF(pair);
}

static PyObject *requests_in(PyObject *Py_UNUSED(module), PyObject *frame)
{
    Py_buffer view;
    if (PyObject_GetBuffer(frame, &view, PyBUF_SIMPLE) != 0)
        return NULL;
    PyObject *list = PyList_New(0), *result = NULL;
    if (list) {
        tw_span name = tw_find_lost_requests(span_of_view(&view), append, list);
        result = PyErr_Occurred() ? NULL : Py_BuildValue("NO", text_or_none(name), list);
    }
    Py_XDECREF(list);
    PyBuffer_Release(&view);
    return result;
}

static PyObject *notice_reason(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *lost, *cause;
    if (!PyArg_ParseTuple(args, "yy", &lost, &cause))
        return NULL;
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    tw_notice_write_reason(tw_span_of(lost), cause, &w);
    PyObject *reason =
        tw_writer_finish(&w)
            ? PyBytes_FromStringAndSize((const char *)w.start, (Py_ssize_t)tw_writer_size(&w))
            : PyErr_NoMemory();
    free(w.start);
    return reason;
}

typedef struct log_object {
    PyObject_HEAD
    tw_log log;
} log_object;

/* A host that collects the lines which one call lets through. */
typedef struct line_list {
    tw_host base;
    PyObject *lines;
} line_list;

static void collect_line(tw_host *base, tw_severity Py_UNUSED(severity), const char *text)
{
    PyObject **lines = &((line_list *)base)->lines;
    PyObject *line = *lines ? PyUnicode_FromString(text) : NULL;
    if (!line || PyList_Append(*lines, line) != 0)
        Py_CLEAR(*lines);
    Py_XDECREF(line);
}

static PyObject *log_admit(log_object *self, PyObject *args)
{
    const char *line;
    unsigned long long now;
    if (!PyArg_ParseTuple(args, "yK", &line, &now))
        return NULL;
    line_list host = {{.log = collect_line}, PyList_New(0)};
    self->log.host = &host.base;
    tw_log_turn(&self->log, now);
    tw_log_line(&self->log, TW_SEVERITY_ERROR, "%s", line);
    self->log.host = NULL;
    return host.lines;
}

static PyMethodDef log_methods[] = {{"admit", AS_METHOD(log_admit), METH_VARARGS, NULL}, {0}};
static PyType_Slot log_slots[] = {{Py_tp_methods, log_methods}, {0}};
static PyType_Spec log_spec = {"tokenwire._core.LogLimiter", sizeof(log_object), 0, FINAL_TYPE,
                               log_slots};

static PyMethodDef functions[] = {
    {"requests_in", requests_in, METH_O, NULL},
    {"notice_reason", notice_reason, METH_VARARGS, NULL},
    {0},
};

bool add_failures(PyObject *module)
{
    PyObject *type = PyType_FromModuleAndSpec(module, &log_spec, NULL);
    const bool ok =
        type && PyModule_AddType(module, (PyTypeObject *)type) == 0 &&
        PyModule_AddFunctions(module, functions) == 0 &&
        PyModule_AddStringConstant(module, "NOTICE_ERROR_TYPE", TW_NOTICE_ERROR_TYPE) == 0 &&
        PyModule_AddStringConstant(module, "NOTICE_PREFIX", TW_NOTICE_PREFIX) == 0;
    Py_XDECREF(type);
    return ok;
}
