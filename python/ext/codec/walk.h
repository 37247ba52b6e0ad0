/* Where an encoder or a decoder is within a message: for limits, and for errors that name it. */
#ifndef TW_EXT_CODEC_WALK_H
#define TW_EXT_CODEC_WALK_H

#include "codec/small_stack.h"

/* One container on the way down. Steps live on the C stack. */
typedef struct step {
    const struct step *parent;
    const tw_type *record; /* if set, `index` is a field of it */
    PyObject *key;         /* else if set, the key in a dict; borrowed */
    Py_ssize_t index;      /* else the place in a sequence; negative if there is none to show */
} step;

/* What a value amounts to when its shared references are followed. */
typedef struct extent {
    uint64_t values;
    unsigned height;
} extent;

typedef struct walk {
    codec_core *core;
    PyObject *error_type; /* EncodeError or DecodeError */
    const step *at;
    unsigned depth, deepest, max_depth;
    uint64_t values;
    PyObject *verdicts; /* see check.c */
    depth_trial *trial; /* or NULL: see small_stack.h */
} walk;

static inline walk walk_of(codec_core *core, PyObject *error_type, depth_trial *trial)
{
    return (walk){.core = core,
                  .error_type = error_type,
                  .max_depth = trial ? trial->max_depth : core->limits.max_depth,
                  .trial = trial};
}

/* The path as text: "Request.params.stop[2]". Empty at the top. */
PyObject *walk_path(const walk *w);

/* Takes the current exception, which there must be, out of the thread; and puts it back. */
PyObject *take_exception(void);
void restore_exception(PyObject *exception);

/* These raise an error that starts with the path. They return NULL, which is also false. */

/* The format is that of PyUnicode_FromFormat. */
TW_COLD void *walk_fail(const walk *w, const char *format, ...);

/* Gives the path to an exception that a callback raised. KeyboardInterrupt and the like, and
 * MemoryError, stay as they are. */
TW_COLD void *walk_fail_from_callback(const walk *w);

TW_COLD void *walk_fail_mismatch(const walk *w, const tw_type *expected, PyObject *value);

TW_COLD void *walk_fail_too_deep(const walk *w);

/* Steps into a container of `count` values. */
TW_INLINE bool walk_enter(walk *w, step *s, const tw_type *record, size_t count)
{
    if (TW_UNLIKELY(w->depth >= w->max_depth)) {
        walk_fail_too_deep(w);
        return false;
    }
    *s = (step){.parent = w->at, .record = record, .index = -1};
    w->at = s;
    w->values += count;
    if (++w->depth > w->deepest)
        w->deepest = w->depth;
    return true;
}

TW_INLINE void walk_leave(walk *w)
{
    w->at = w->at->parent;
    w->depth--;
}

/* Python hashes an integer anew at each use, so a big one weighs as the words that it fills. */
static inline void walk_weigh_bytes(walk *w, tw_form form, size_t size)
{
    if (form == TW_FORM_BIGINT)
        w->values += size / sizeof(uint64_t);
}

/* Call these two around a value that may be referred to later. Pass the first's result on. */

static inline extent walk_start_measure(walk *w)
{
    extent before = {w->values, w->deepest};
    w->deepest = w->depth;
    return before;
}

static inline extent walk_end_measure(walk *w, extent before)
{
    extent measured = {w->values - before.values, w->deepest - w->depth};
    if (before.height > w->deepest)
        w->deepest = before.height;
    return measured;
}

/* Whether a value of this height can stand here. */
static inline bool walk_has_room(const walk *w, unsigned height)
{
    return w->depth + height <= w->max_depth;
}

/* Counts a value that has room, and that was passed without stepping into it. */
static inline void walk_pass(walk *w, extent value)
{
    w->values += value.values;
    if (w->depth + value.height > w->deepest)
        w->deepest = w->depth + value.height;
}

/* Counts a reference as the value that it stands for, in a frame of `size` bytes. */
bool walk_repeat(walk *w, extent value, size_t size);

#endif
