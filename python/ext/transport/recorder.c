/* Recordings, for Python. The interpreter lock is held as an entry is written, which keeps the
 * entries of several threads apart. */
#include "module.h"

#include "record/recorder.h"

typedef struct recorder_object {
    PyObject_HEAD
    tw_recorder *recorder;
} recorder_object;

static PyObject *recorder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *path;
    const char *process, *schema;
    unsigned long long cap;
    if (!PyArg_ParseTuple(args, "O&ssK", PyUnicode_FSConverter, &path, &process, &schema, &cap))
        return NULL;
    recorder_object *self = (recorder_object *)type->tp_alloc(type, 0);
    tw_error error = {0};
    if (self)
        self->recorder = tw_recorder_create(PyBytes_AS_STRING(path), tw_span_of(process),
                                            tw_span_of(schema), cap, &error);
    Py_DECREF(path);
    if (error.status == TW_OK)
        return (PyObject *)self;
    Py_XDECREF(self);
    return raise_core_error(PyExc_OSError, &error);
}

static void recorder_dealloc(recorder_object *self)
{
    tw_recorder_close(self->recorder);
    free_instance(self);
}

static PyObject *recorder_add(recorder_object *self, PyObject *args)
{
    int sent;
    unsigned long long time;
    Py_buffer endpoint, frame;
    if (!PyArg_ParseTuple(args, "pKy*y*", &sent, &time, &endpoint, &frame))
        return NULL;
    const tw_entry entry = {sent ? TW_ENTRY_SENT : TW_ENTRY_RECEIVED, time, span_of_view(&endpoint),
                            span_of_view(&frame)};
    tw_error error = {0};
    bool added = tw_recorder_add(self->recorder, &entry, &error);
    PyBuffer_Release(&endpoint);
    PyBuffer_Release(&frame);
    return added ? Py_NewRef(Py_None) : raise_core_error(PyExc_OSError, &error);
}

static PyMethodDef recorder_methods[] = {{"add", AS_METHOD(recorder_add), METH_VARARGS, NULL}, {0}};

static PyType_Slot recorder_slots[] = {{Py_tp_new, recorder_new},
                                       {Py_tp_dealloc, recorder_dealloc},
                                       {Py_tp_methods, recorder_methods},
                                       {0}};

PyType_Spec recorder_spec = {"tokenwire._core.Recorder", sizeof(recorder_object), 0, FINAL_TYPE,
                             recorder_slots};
