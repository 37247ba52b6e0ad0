/* This process's record, as tokenwire/_stats.py sees it. */
#include "module.h"

#include <sys/mman.h>

#include "stats.h"

tw_stats *process_stats;

static PyObject *first_frame_callback;

/* The record moves into the file, with no other thread let in between. With -1 for a file, it
 * becomes private and empty. */
static bool map_record(int file)
{
    if (file >= 0 && pwrite(file, process_stats, sizeof *process_stats, 0) != sizeof *process_stats)
        return PyErr_SetFromErrno(PyExc_OSError);
    const int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *page = mmap(process_stats, sizeof *process_stats, PROT_READ | PROT_WRITE,
                      flags | (process_stats ? MAP_FIXED : 0), file, 0);
    if (page == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    process_stats = page;
    return true;
}

static PyObject *map_stats(PyObject *Py_UNUSED(module), PyObject *argument)
{
    int file;
    return PyArg_Parse(argument, "i", &file) && map_record(file) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *own_stats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyMemoryView_FromMemory((char *)process_stats, sizeof *process_stats, PyBUF_WRITE);
}

static PyObject *stats_of_process(PyObject *Py_UNUSED(module), PyObject *argument)
{
    int pid;
    tw_stats stats;
    if (!PyArg_Parse(argument, "i", &pid))
        return NULL;
    return tw_stats_of_process(pid, &stats)
               ? bytes_of_span((tw_span){(const uint8_t *)&stats, sizeof stats})
               : Py_NewRef(Py_None);
}

static PyObject *count(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_ssize_t index;
    long long amount;
    if (!PyArg_ParseTuple(args, "nL", &index, &amount))
        return NULL;
    if ((size_t)index >= sizeof(tw_counters) / sizeof(uint64_t))
        return PyErr_Format(PyExc_IndexError, "there is no counter %zd", index);
    tw_count((uint64_t *)&process_stats->counters + index, (uint64_t)amount);
    Py_RETURN_NONE;
}

static PyObject *call_at_first_frame(PyObject *Py_UNUSED(module), PyObject *callback)
{
    Py_XSETREF(first_frame_callback, Py_NewRef(callback));
    Py_RETURN_NONE;
}

static bool note_frame(void)
{
    PyObject *callback = first_frame_callback;
    if (TW_LIKELY(!callback))
        return true;
    first_frame_callback = NULL;
    PyObject *result = PyObject_CallNoArgs(callback);
    Py_DECREF(callback);
    Py_XDECREF(result);
    return result != NULL;
}

/* A metered function is a built-in one whose `self` is the function that does the work. */

static PyObject *call_encode(PyObject *encode, PyObject *const *args, Py_ssize_t arity)
{
    if (!note_frame())
        return NULL;
    const uint64_t start = tw_now();
    PyObject *frame = PyObject_Vectorcall(encode, args, (size_t)arity, NULL);
    if (frame && PyBytes_Check(frame))
        count_encoded((size_t)PyBytes_GET_SIZE(frame), start);
    return frame;
}

static PyObject *call_decode(PyObject *decode, PyObject *frame)
{
    if (!note_frame())
        return NULL;
    const uint64_t start = tw_now();
    PyObject *message = PyObject_CallOneArg(decode, frame);
    Py_buffer view;
    if (!message || PyObject_GetBuffer(frame, &view, PyBUF_FULL_RO) < 0) {
        Py_XDECREF(message);
        return NULL;
    }
    count_decoded((size_t)view.len, start);
    PyBuffer_Release(&view);
    return message;
}

static PyObject *meter_encode(PyObject *Py_UNUSED(module), PyObject *encode)
{
    static PyMethodDef metered = {"encode", AS_METHOD(call_encode), METH_FASTCALL, NULL};
    return PyCFunction_New(&metered, encode);
}

static PyObject *meter_decode(PyObject *Py_UNUSED(module), PyObject *decode)
{
    static PyMethodDef metered = {"decode", call_decode, METH_O, NULL};
    return PyCFunction_New(&metered, decode);
}

bool add_stats(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"map_stats", map_stats, METH_O, NULL},
        {"own_stats", own_stats, METH_NOARGS, NULL},
        {"stats_of_process", stats_of_process, METH_O, NULL},
        {"count", count, METH_VARARGS, NULL},
        {"call_at_first_frame", call_at_first_frame, METH_O, NULL},
        {"meter_encode", meter_encode, METH_O, NULL},
        {"meter_decode", meter_decode, METH_O, NULL},
        {0},
    };
    return (process_stats || map_record(-1)) && PyModule_AddFunctions(module, functions) == 0;
}
