/* A class's state to and from the wire in C, without running Python or building that state.
 *
 * A binding whose `to_state` is a state codec tries it first. What it does not cover goes the usual
 * way, so it must be callable too, and both ways must give the same bytes and count alike. */
#ifndef TW_EXT_CODEC_STATE_CODEC_H
#define TW_EXT_CODEC_STATE_CODEC_H

#include "codec/walk.h"

/* How a state stands in a frame. */
typedef enum state_shape {
    STATE_MAP,
    STATE_ROW,       /* of a table with the codec's keys */
    STATE_EMPTY_ROW, /* of a table with none */
} state_shape;

/* The start of each instance of the module's `state_codec_type`. */
typedef struct state_codec {
    PyObject_HEAD
    /* The keys of the state of `object`, as a new tuple, or NULL with an exception. */
    PyObject *(*keys_of)(const struct state_codec *, PyObject *object);
    /* Whether this tuple is its own keys. */
    bool (*has_keys)(const struct state_codec *, PyObject *keys);
    /* These return 1; 0 if it does not cover the case, with nothing written or read; or -1 with an
     * exception. */
    int (*write)(const struct state_codec *, walk *, tw_writer *, state_shape, PyObject *object);
    int (*read)(const struct state_codec *, walk *, tw_reader *, state_shape, PyObject **object);
} state_codec;

static inline state_shape shape_of_rows(PyObject *keys)
{
    return PyTuple_GET_SIZE(keys) ? STATE_ROW : STATE_EMPTY_ROW;
}

#endif
