/* An exception always arrives. If writing it fails, the encoder goes back to where it began, and
 * writes a RemoteError there. */
#include "codec/encoder.h"

/* All that writing a value adds to. A class that the layout has gained may stay in it. */
typedef struct checkpoint {
    size_t offset, remembered;
    uint64_t values, repeated;
    unsigned deepest;
} checkpoint;

static checkpoint checkpoint_of(const encoder *e)
{
    return (checkpoint){
        .offset = tw_writer_size(&e->out),
        .remembered = e->memo.count,
        .values = e->walk.values,
        .repeated = e->repeated,
        .deepest = e->walk.deepest,
    };
}

static void go_back(encoder *e, const checkpoint *to)
{
    tw_error_clear(e->out.error);
    e->out.pos = e->out.start + to->offset;
    e->walk.values = to->values;
    e->walk.deepest = to->deepest;
    e->repeated = to->repeated;
    memo_truncate(&e->memo, to->remembered);
}

bool can_go_as_remote_error(PyObject *value)
{
    return PyExceptionInstance_Check(value) && PyErr_ExceptionMatches(PyExc_Exception) &&
           !PyErr_ExceptionMatches(PyExc_MemoryError);
}

static bool write_or_replace(encoder *e, PyObject *exception, write_fn *write)
{
    const checkpoint start = checkpoint_of(e);
    if (write(e, exception, NULL) &&
        (tw_writer_finish(&e->out) || raise_core_error(e->walk.error_type, e->out.error)))
        return true;
    if (!can_go_as_remote_error(exception))
        return false;

    PyObject *reason = take_exception();
    go_back(e, &start);
    PyObject *remote =
        PyObject_CallMethod(e->walk.core->callbacks, "remote_error_for", "OO", exception, reason);
    Py_DECREF(reason);
    const bool ok = remote ? write(e, remote, NULL) : !!walk_fail_from_callback(&e->walk);
    Py_XDECREF(remote);
    return ok;
}

/* Its large buffers are not left for later, when it would be too late for their errors. */
bool encode_exception(encoder *e, PyObject *exception, write_fn *write)
{
    PyObject *destination = e->destination;
    e->destination = NULL;
    const bool ok = write_or_replace(e, exception, write);
    e->destination = destination;
    return ok;
}
