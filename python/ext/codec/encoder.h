/* Python objects to frames.
 *
 *   encode_frame.c   the top of a frame, and the memory that it is written into
 *   encode_typed.c   values that fit their annotation, written as stock SGLang writes them
 *   encode_record.c  Structs and dataclasses
 *   encode_run.h     the inner loops for runs of those
 *   encode_any.c     all other values, in forms that describe themselves
 *   encode_exception.c  a RemoteError in place of an exception that cannot be written
 *   small.c          messages so simple that they need no encoder
 *   encode_buffer.c  arrays, tensors and ndarrays
 *
 * Functions return false with an exception set. An error of the writer is sticky instead: it is
 * raised on entering the next container, or at the end. */
#ifndef TW_EXT_CODEC_ENCODER_H
#define TW_EXT_CODEC_ENCODER_H

#include "codec/memo.h"

typedef struct encoder {
    tw_writer out; /* first, so that its resize function can find the encoder */
    walk walk;
    memo memo;
    bool stock;
    PyObject *frame;       /* the bytes being filled, once the stack is too small */
    PyObject *destination; /* if set, large buffers are left out for the callbacks to place */
    PyObject *left_out;    /* a list of the size and the source of each, once there is one */
    uint64_t repeated;     /* bytes of text that references stand for */
    const binding *root;   /* of the message, which the frame's layout describes from the start */
    const binding *latest; /* the last class that was found in `described` */
    PyObject *described;   /* a list of the bindings that the layout needs too, once there is one */
} encoder;

/* Shorter text, and a shorter list or dict that is declared, are written again: looking for them
 * would cost more than it saves. */
enum {
    SHORTEST_SHARED = 256,
    FEWEST_SHARED_ITEMS = 64,
};

/* Whoever passes a value holds one reference to it, and its container another. With no more than
 * those it cannot come up again, and stays out of the memo. */
#define MAY_RECUR(value) (Py_REFCNT(value) > 2)

/* But a declared container is written again each time that it comes up, and with it whatever only
 * it holds. So outside SGLang, whose batches have many rows to look at, all that is large counts.
 */
TW_INLINE bool is_shareable(const encoder *e, PyObject *large)
{
    return e->walk.core->describes || (MAY_RECUR(large) && !e->stock);
}

/* Writes `value`, to which the caller must hold a reference of its own. */
bool encode_value(encoder *e, const tw_type *type, PyObject *value);

/* Steps into a container. */
TW_INLINE bool encoder_enter(encoder *e, step *s, const tw_type *record, size_t count)
{
    if (TW_UNLIKELY(e->out.error->status != TW_OK)) {
        raise_core_error(e->walk.error_type, e->out.error);
        return false;
    }
    return walk_enter(&e->walk, s, record, count);
}

TW_INLINE void write_short_text(encoder *e, tw_span name)
{
    if (tw_reserve(&e->out, TW_MAX_HEAD + name.size))
        e->out.pos = copy_bytes(tw_pack_length(e->out.pos, TW_STR, (uint32_t)name.size), name);
}

/* A Struct, or a dataclass that is just its fields, as its declared type. */
bool encode_record(encoder *e, const tw_type *record, PyObject *value);

/* The contents of containers whose head has been written. */
bool encode_items(encoder *e, const tw_type *item_type, PyObject *list_or_tuple);
/* With no `key_type`, the values alone. */
bool encode_pairs(encoder *e, const tw_type *key_type, const tw_type *value_type, PyObject *dict);
bool encode_fields(encoder *e, const tw_type *record, PyObject *value, bool with_names);

/* Returns 1, -1 on an error, or 0 if the record must travel as an object: its class chooses its
 * state, or it is a dataclass's object that has other attributes than its fields. */
int is_just_its_fields(const binding *b, PyObject *record);

/* For text or a buffer, which the caller writes by its declared type. The first returns 1 if it has
 * written a reference, -1 on an error, or 0. The second is for a value that began at `offset`. */
int encode_if_repeated(encoder *e, PyObject *value);
bool encoder_remember(encoder *e, PyObject *value, size_t offset, tw_form form);

/* Writes a value. `context` is whatever the function needs. */
typedef bool write_fn(encoder *e, PyObject *value, const void *context);

/* Writes a value that `write` writes as if it were undeclared, or a reference to it. */
bool encode_shareable(encoder *e, const tw_type *type, PyObject *value, write_fn *write);

bool encode_any(encoder *e, PyObject *value);

/* Writes an exception with `write`, or if that fails a RemoteError in its place. */
bool encode_exception(encoder *e, PyObject *exception, write_fn *write);

/* Whether encode_exception would recover from the current error, which `value` has caused. */
bool can_go_as_remote_error(PyObject *value);

/* A PickleWrapper. */
bool encode_wrapper(encoder *e, PyObject *wrapper);

bool encode_array(encoder *e, tw_dialect dialect, PyObject *array);

/* Returns 1, -1 on an error, or 0 with nothing written if `value` is more than its elements. */
int encode_buffer(encoder *e, tw_dialect dialect, const binding *b, PyObject *value);

/* Raises the error for a container that a callback has resized. Returns false. */
bool changed_size(PyObject *container);

#endif
