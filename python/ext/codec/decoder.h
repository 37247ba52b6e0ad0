/* Frames, native and stock, to Python objects, with no tree between.
 *
 *   decode_frame.c   the top of a frame
 *   decode_typed.c   plain msgpack, read as the annotation says
 *   decode_next.h    the inner loops for the commonest values
 *   decode_record.c  Structs and dataclasses
 *   decode_form.c    the forms of the native format
 *   decode_msgspec.c what only msgspec's own decoder can read
 *   decode_buffer.c  arrays, tensors and ndarrays
 *
 * Functions return a new reference, or NULL with an exception set. */
#ifndef TW_EXT_CODEC_DECODER_H
#define TW_EXT_CODEC_DECODER_H

#include "codec/walk.h"

typedef struct decoder {
    tw_reader in;
    walk walk;
    bool native;
    /* Values must fit their annotations. So it is in every stock frame: with no fingerprint, only
     * their types can show that fields have shifted. */
    bool gated;
    bool from_msgspec; /* a stock frame, of a program that is not SGLang */
    const tw_type *expected; /* what the caller says that the frame holds, or NULL */
    unsigned flags;
    bool met_extension;
    PyObject *shared; /* a dict by id, once there is a shared value */
} decoder;

/* Raises the reader's error. */
TW_COLD void *decoder_fail(const decoder *d);

/* Passes on a callback's result, giving the path to its exception. */
static inline PyObject *decoder_result(const decoder *d, PyObject *result)
{
    return result ? result : walk_fail_from_callback(&d->walk);
}

PyObject *decode_value(decoder *d, const tw_type *type);

/* Whether the next value was msgspec's to read. If so, `*value` is NULL only on an error. */
bool try_msgspec(decoder *d, const tw_type *type, PyObject **value);

/* The next value, which must be a string. `what` names it in the error. */
PyObject *decode_name(decoder *d, const char *what);

/* The contents of containers whose head has been read. `kind` is a list, a tuple or a set. */
PyObject *decode_items(decoder *d, tw_kind kind, const tw_type *item_type, size_t count);
PyObject *decode_fields(decoder *d, const tw_type *record, size_t count);
PyObject *decode_named_fields(decoder *d, const tw_type *record, size_t count);

/* An array of `count` items for which tw_at_form holds. */
PyObject *decode_form(decoder *d, size_t count);

/* What follows a header. */
PyObject *decode_message(decoder *d, const tw_form_head *head, const binding **found);

/* The next value, which must be the bytes of a pickle, as the callbacks want it delivered. */
PyObject *decode_pickle(decoder *d);

/* `b` is the binding of the declared type, if there is one. */
PyObject *decode_buffer(decoder *d, tw_buffer_kind kind, const binding *b, size_t count);
PyObject *decode_buffer_ext(decoder *d, const tw_token *ext);

#endif
