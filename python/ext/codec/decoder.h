/* Frames, native and stock, to Python objects, with no tree between.
 *
 *   decode_frame.c   the top of a frame
 *   decode_typed.c   plain msgpack, read as the annotation says
 *   decode_next.h    the inner loops for the commonest values
 *   decode_record.c  Structs and dataclasses
 *   decode_class.c   which of our classes a name stands for, and whether its layout is ours
 *   decode_mapped.c  records, enums and named tuples whose layout is not
 *   decode_form.c    the forms of the native format
 *   decode_exception.c  exceptions, and a RemoteError in place of one that cannot be rebuilt
 *   decode_msgspec.c what only msgspec's own decoder can read
 *   small.c          messages so simple that they need no decoder
 *   decode_buffer.c  arrays, tensors and ndarrays
 *
 * Functions return a new reference, or NULL with an exception set. */
#ifndef TW_EXT_CODEC_DECODER_H
#define TW_EXT_CODEC_DECODER_H

#include "codec/walk.h"

typedef struct decoder {
    tw_reader in;
    walk walk;
    PyObject *frame; /* which may have slots */
    bool native;
    /* Values must fit their annotations. So it is in every stock frame: with no fingerprint, only
     * their types can show that fields have shifted. */
    bool gated;
    bool from_msgspec; /* a stock frame, of a program that is not SGLang */
    bool in_key;       /* of a stock frame's dict or set, where an undeclared array is a tuple */
    const tw_type *expected; /* what the caller says that the frame holds, or NULL */
    unsigned flags;
    bool met_extension;
    PyObject *shared;  /* a dict by id, once there is a shared value */
    tw_span layout;    /* the frame's, which has been checked */
    PyObject *classes; /* a dict of those that the frame has named, once it has named one inside */
    unsigned failed_forms; /* in fields that we lack */
    PyObject *unread;      /* a dict of why each shared value in those failed, once one has */
    bool sharing_is_sound; /* it has been checked, for the sake of such a field */
} decoder;

/* A class that a frame names. */
typedef struct named_class {
    binding *binding;
    /* If the frame describes it: the binding's layout, or the sender's type if that differs. */
    const tw_type *type;
} named_class;

/* Raises the reader's error. */
TW_COLD void *decoder_fail(const decoder *d);

/* Passes on a callback's result, giving the path to its exception. */
static inline PyObject *decoder_result(const decoder *d, PyObject *result)
{
    return result ? result : walk_fail_from_callback(&d->walk);
}

/* That of the next value, or of nil if there is none to be read. */
static inline tw_family next_family(const decoder *d)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    tw_reader ahead = d->in;
    ahead.error = &ignored;
    tw_token token;
    return tw_read(&ahead, &token) ? token.family : TW_NIL;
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

/* Takes the current error as the reason why the shared values in `form`, the bytes of a form, are
 * missing. It is raised again if one of them is referred to. */
bool note_unread(decoder *d, tw_span form);

/* Reads the name of a class whose objects have a state. */
bool decode_class(decoder *d, named_class *class);

/* Whether the state that comes next says that it is an exception's. */
bool at_exception_state(const decoder *d);

/* Reads such a state. `name` is where its class's name began, and `b` is that class's binding, or
 * NULL if the current error says why there is none. */
PyObject *decode_exception(decoder *d, const uint8_t *name, const binding *b);

/* Passes over the next value, but reads the shared values in it, which a later one may refer to. */
bool skip_field(decoder *d);

/* Reads the name after a header, and gives the type by which to read the fields. The decoder keeps
 * that alive, or with `mapping` the caller does, by releasing what that is set to. */
const tw_type *decode_record_name(decoder *d, const tw_form_head *head, PyObject **mapping);

/* The parts of making a record: a field that the frame lacks, and the end of `s`, its step. The
 * second drops the record if not `ok`. */
bool decode_default(decoder *d, const binding *b, PyObject *record, size_t index);
PyObject *finish_record(decoder *d, step *s, PyObject *record, bool ok);

/* For the sender's type, which has a match. */
PyObject *decode_mapped_fields(decoder *d, const tw_type *theirs, size_t count, bool with_names);
PyObject *decode_mapped_member(decoder *d, const tw_type *theirs, const tw_token *value);
PyObject *decode_mapped_object(decoder *d, const named_class *class, PyObject *state);

/* The next value, which must be the bytes of a pickle, as the callbacks want it delivered. */
PyObject *decode_pickle(decoder *d);

/* `b` is the binding of the declared type, if there is one. */
PyObject *decode_buffer(decoder *d, tw_buffer_kind kind, const binding *b, size_t count);
PyObject *decode_buffer_ext(decoder *d, const tw_token *ext);

#endif
