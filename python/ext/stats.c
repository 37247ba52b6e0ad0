/* This process's record, as tokenwire/_stats.py sees it. */
#include "module.h"

#include <sys/mman.h>

#include "stats.h"
#include "stopwatch.h"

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

/* os.memfd_create is missing from a Python that was built on an old C library. */
static PyObject *create_stats_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    const int file = memfd_create("tokenwire" TW_STATS_SUFFIX, MFD_CLOEXEC);
    return file < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(file);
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

/* Calls a built-in method, as a codec core's are, without the way through the interpreter. */
TW_INLINE PyObject *call(PyObject *function, PyObject *const *args, Py_ssize_t arity)
{
    typedef PyObject *fast_fn(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
    if (!PyCFunction_CheckExact(function) ||
        PyCFunction_GET_FLAGS(function) != (METH_FASTCALL | METH_KEYWORDS))
        return PyObject_Vectorcall(function, args, (size_t)arity, NULL);
    fast_fn *fast = (fast_fn *)(void (*)(void))PyCFunction_GET_FUNCTION(function);
    return fast(PyCFunction_GET_SELF(function), args, arity, NULL);
}

/* A metered function is a built-in one whose `self` is the function that does the work. The
 * interpreter lock guards the stopwatches, and the counters that these functions add to. */

enum {
    LARGE_FRAME = 64 << 10, /* bytes that may well take long to decode */
};

static Py_ssize_t size_of_frame(PyObject *frame)
{
    if (PyBytes_CheckExact(frame))
        return PyBytes_GET_SIZE(frame);
    Py_buffer view;
    if (PyObject_GetBuffer(frame, &view, PyBUF_FULL_RO) < 0)
        return -1;
    const Py_ssize_t size = view.len;
    PyBuffer_Release(&view);
    return size;
}

static PyObject *call_encode(PyObject *encode, PyObject *const *args, Py_ssize_t arity)
{
    static stopwatch watch = NEW_STOPWATCH;
    if (!note_frame())
        return NULL;
    const lap start = start_timing(&watch, false);
    PyObject *frame = call(encode, args, arity);
    if (frame) {
        tw_counters *counters = &process_stats->counters;
        counters->encode_ns += stop_timing(&watch, start);
        counters->encoded++;
        counters->encoded_bytes += (size_t)size_of_frame(frame);
    }
    return frame;
}

static PyObject *call_decode(PyObject *decode, PyObject *frame)
{
    static stopwatch watch = NEW_STOPWATCH;
    const Py_ssize_t size = size_of_frame(frame);
    if (size < 0 || !note_frame())
        return NULL;
    const lap start = start_timing(&watch, size >= LARGE_FRAME);
    PyObject *message = call(decode, &frame, 1);
    if (message) {
        tw_counters *counters = &process_stats->counters;
        counters->decode_ns += stop_timing(&watch, start);
        counters->decoded++;
        counters->decoded_bytes += (size_t)size;
    }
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
        {"create_stats_file", create_stats_file, METH_NOARGS, NULL},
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
