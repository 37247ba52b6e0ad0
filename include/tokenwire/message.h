/* Messages, and views of the values in them. */
#ifndef TOKENWIRE_MESSAGE_H
#define TOKENWIRE_MESSAGE_H

#include <tokenwire/schema.h>

/* A frame that has been validated. Its content never changes, but reading it may record an error
 * or open a wrapped field, so only one thread may use it at a time. */
typedef struct tw_message tw_message;

typedef enum tw_format {
    TW_FORMAT_PICKLE,  /* SGLang's default */
    TW_FORMAT_MSGPACK, /* stock SGLang's with SGLANG_USE_PICKLE_IPC=0; tokenwire reads it too */
    TW_FORMAT_NATIVE,  /* tokenwire's msgpack, which needs no pickle in any field */
} tw_format;

/* Validates a frame of any format. A pickle is read as data: nothing in it is run. The message
 * borrows `frame`, which must stay as it is until the message is freed. NULL on an error. */
TW_API tw_message *tw_decode(const tw_schema *schema, const void *frame, size_t size,
                             tw_error *error);

/* Writes a message in a format, and stores the size. Free the result with tw_free. Returns NULL on
 * an error, such as a value that stock msgpack cannot carry. */
TW_API void *tw_encode(tw_message *message, tw_format format, size_t *size, tw_error *error);

/* Ends the life of every value, text and buffer that was read from it. NULL is fine. */
TW_API void tw_message_free(tw_message *message);

/* NULL if the frame holds something else than a struct of the schema. */
TW_API const tw_type *tw_message_type(const tw_message *message);

/* Whether it is of the type with this name. False for NULL. */
TW_API bool tw_message_is(const tw_message *message, const char *type);

/* The bytes that it came as, and their format. A message that was built is native. */
TW_API tw_span tw_message_frame(const tw_message *message);
TW_API tw_format tw_message_format(const tw_message *message);

/* Whether every read since the last check succeeded. If not, moves the first failure to `error`. */
TW_API bool tw_message_check(tw_message *message, tw_error *error);

/* Values
 *
 * A value points into its message, and is passed by value. A zeroed one is absent. A read that
 * does not suit the value gives zero, an empty text or an absent value, and leaves an error for
 * tw_message_check. Wrapped pickles are opened on the way, so they read like any other value. */

typedef struct tw_value {
    /* Private. */
    tw_message *message;
    const tw_type *type;
    const uint8_t *at, *end;
} tw_value;

/* A later version may add kinds. */
typedef enum tw_value_kind {
    TW_VALUE_ABSENT,
    TW_VALUE_NONE,
    TW_VALUE_BOOL,
    TW_VALUE_INT,
    TW_VALUE_BIGINT, /* beyond 64 bits; tw_as_bytes gives two's complement, little-endian */
    TW_VALUE_FLOAT,
    TW_VALUE_STR,
    TW_VALUE_BYTES,
    TW_VALUE_LIST,
    TW_VALUE_TUPLE,
    TW_VALUE_SET,
    TW_VALUE_DICT,
    TW_VALUE_STRUCT, /* of a type of the schema */
    TW_VALUE_OBJECT, /* of any other class: a name and a state */
    TW_VALUE_ARRAY,  /* array.array, such as token ids */
    TW_VALUE_TENSOR,
    TW_VALUE_NDARRAY,
} tw_value_kind;

/* The whole message. Absent for NULL. */
TW_API tw_value tw_root(tw_message *message);

TW_API tw_value_kind tw_kind_of(tw_value value);

/* Whether it is neither absent nor None. */
TW_API bool tw_is_set(tw_value value);

/* An enum member or a numpy scalar reads as its value, and an integer reads as a float. */
TW_API bool tw_as_bool(tw_value value);
TW_API int64_t tw_as_int(tw_value value);
TW_API uint64_t tw_as_uint(tw_value value);
TW_API double tw_as_float(tw_value value);
TW_API tw_text tw_as_str(tw_value value);
TW_API tw_span tw_as_bytes(tw_value value);

/* 64-bit integers at any alignment: read them with tw_token_at or memcpy. */
typedef struct tw_tokens {
    const void *data;
    size_t count;
} tw_tokens;

/* Reads an array of token ids in place. A list of integers is copied into the message. */
TW_API tw_tokens tw_as_tokens(tw_value value);

static inline int64_t tw_token_at(tw_tokens tokens, size_t index)
{
    int64_t id;
    memcpy(&id, (const char *)tokens.data + index * sizeof id, sizeof id);
    return id;
}

typedef struct tw_tensor {
    tw_value_kind kind; /* TW_VALUE_ARRAY, TW_VALUE_TENSOR or TW_VALUE_NDARRAY */
    tw_text dtype;      /* "q", "bfloat16" or "<f4", by kind */
    tw_text device;     /* a tensor's; empty means the CPU */
    size_t ndim;
    uint64_t shape[64];
    tw_span data; /* in C order, at any alignment */
} tw_tensor;

/* Reads a buffer of any of the three kinds in place. One that was sent in another order than C's,
 * such as a Fortran array, is copied at each call, into memory that the message owns. On an error
 * it zeroes `tensor`. */
TW_API bool tw_as_tensor(tw_value value, tw_tensor *tensor);

/* The name of a struct's type, or the qualified name of an object's class. */
TW_API tw_text tw_class_of(tw_value value);

/* An object's state, which is most often a dict. See docs/wire-format.md. */
TW_API tw_value tw_state_of(tw_value value);

/* The field of a struct, the attribute of an object, or the item of a dict with this name. If there
 * is none the result is absent: an error for tw_get, and not for tw_find, which also takes None. */
TW_API tw_value tw_get(tw_value value, const char *name);
TW_API tw_value tw_find(tw_value value, const char *name);

/* The items of a list, tuple, set or dict, or the fields of a struct. None has none. */
TW_API size_t tw_length(tw_value value);

/* One of those. It passes over all that come before it: to read many, use a cursor. */
TW_API tw_value tw_at(tw_value value, size_t index);

/* for (tw_cursor c = tw_items(list); tw_next(&c);) use(c.value); */
typedef struct tw_cursor {
    tw_value value;
    tw_value key;          /* in a dict */
    const tw_field *field; /* in a struct */
    size_t index;

    /* Private. */
    tw_value rest;
    size_t taken, count;
    unsigned shape;
} tw_cursor;

TW_API tw_cursor tw_items(tw_value value);

/* Moves to the next item. At the end it is false, and the cursor's value is absent. */
TW_API bool tw_next(tw_cursor *cursor);

/* Each reads a list, a tuple or a set into an array that has room for `room` items, and returns how
 * many it stored. None has none. If there are more than fit, that is an error and none is stored.
 * A None among texts has NULL as its data. */
TW_API size_t tw_read_bools(tw_value list, bool *values, size_t room);
TW_API size_t tw_read_ints(tw_value list, int64_t *values, size_t room);
TW_API size_t tw_read_floats(tw_value list, double *values, size_t room);
TW_API size_t tw_read_texts(tw_value list, tw_text *values, size_t room);
TW_API size_t tw_read_token_lists(tw_value list, tw_tokens *values, size_t room);
TW_API size_t tw_read_values(tw_value list, tw_value *values, size_t room);

#endif
