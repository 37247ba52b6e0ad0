/* An exception always arrives. If we lack its class, cannot read a part of its state or cannot
 * rebuild it, the parts that we can read make a RemoteError. */
#include "codec/decoder.h"

#include "codec/decode_next.h"

/* The first key of an exception's state. No attribute has such a name, so it tells an exception
 * from any other object to a receiver that lacks the class. */
#define TEXT_KEY "str()"

enum {
    MOST_PARTS = 15, /* which a map counts in its first byte */
};

bool at_exception_state(const decoder *d)
{
    const uint8_t *at = d->in.pos;
    if (d->in.error->status != TW_OK || at == d->in.end || *at <= TW_MP_FIXMAP ||
        *at > TW_MP_FIXMAP + MOST_PARTS)
        return false;
    at++;
    return skip_name(&at, d->in.end, tw_span_of(TEXT_KEY));
}

/* Takes the current error if it is a DecodeError, and keeps the first of those in `*reason`. */
static bool note_failure(const decoder *d, PyObject **reason)
{
    if (!PyErr_ExceptionMatches(d->walk.error_type))
        return false;
    if (*reason)
        PyErr_Clear();
    else
        *reason = take_exception();
    return true;
}

/* Adds the next value to `state`, or passes over it and notes why. */
static bool read_part(decoder *d, PyObject *state, PyObject *key, PyObject **reason)
{
    const tw_reader start = d->in;
    PyObject *value = decode_value(d, d->walk.core->any);
    if (value) {
        const int status = PyDict_SetItem(state, key, value);
        Py_DECREF(value);
        return status == 0 || walk_fail_from_callback(&d->walk);
    }
    if (!note_failure(d, reason))
        return false;
    tw_error_clear(start.error);
    d->in = start;
    d->failed_forms++; /* which bounds how often nested exceptions are read again */
    return skip_field(d);
}

static PyObject *read_parts(decoder *d, PyObject **reason)
{
    const size_t count = *d->in.pos++ - (size_t)TW_MP_FIXMAP;
    step s;
    if (!walk_enter(&d->walk, &s, NULL, 1 + 2 * count))
        return NULL;
    PyObject *state = PyDict_New();
    for (size_t i = 0; state && i < count; i++) {
        s.key = decode_value(d, d->walk.core->any);
        if (!s.key || !read_part(d, state, s.key, reason))
            Py_CLEAR(state);
        Py_CLEAR(s.key);
    }
    walk_leave(&d->walk);
    return state;
}

static PyObject *remote_error(decoder *d, tw_reader at_name, PyObject *state, PyObject *reason)
{
    const tw_reader after = d->in;
    d->in = at_name;
    PyObject *name = decode_name(d, "a class's name");
    d->in = after;
    PyObject *remote =
        name ? decoder_result(d, PyObject_CallMethod(d->walk.core->callbacks, "remote_error_from",
                                                     "OOO", name, state, reason))
             : NULL;
    Py_XDECREF(name);
    return remote;
}

PyObject *decode_exception(decoder *d, const uint8_t *name, const binding *b)
{
    tw_reader at_name = d->in;
    at_name.pos = name;
    PyObject *reason = NULL, *exception = NULL;
    PyObject *state = b || note_failure(d, &reason) ? read_parts(d, &reason) : NULL;
    if (state && b && !reason)
        exception = decoder_result(d, PyObject_CallOneArg(b->from_state, state));
    if (state && !exception && (reason || note_failure(d, &reason)))
        exception = remote_error(d, at_name, state, reason);
    Py_XDECREF(state);
    Py_XDECREF(reason);
    return exception;
}
