/* What a value is, whichever of its spellings the frame has. Everything that reads a message, from
 * tw_as_int to the writers of other formats, does so through this. */
#ifndef TW_MESSAGE_VIEW_H
#define TW_MESSAGE_VIEW_H

#include "message/message.h"
#include "message/path.h"

typedef struct tw_view {
    tw_value_kind kind;
    tw_form form;        /* tells a frozenset, a bytearray or text with surrogates from its kin */
    const tw_type *type; /* the record, the enum or the container's declared type, if any */
    tw_token token;      /* a scalar's value or bytes; a container's count */
    tw_span name;        /* of an object's class */
    tw_value inner;      /* the first item, or an object's state */
} tw_view;

/* Opens the value if it is embedded. If that fails, the kind is absent and the message has the
 * error.
 */
tw_view tw_look(tw_value value);

/* The same, but an object whose state is a scalar, as an enum member is, is that scalar. */
tw_view tw_look_through(tw_value value);

/* An absent value that stands for a field which its schema lacks. It borrows the name. */
static inline tw_value tw_missing_field(tw_message *message, const char *name)
{
    return (tw_value){.message = message, .end = (const uint8_t *)name};
}

/* That name, or NULL for any other value. */
static inline const char *tw_missing_name(tw_value value)
{
    return value.at || value.type ? NULL : (const char *)value.end;
}

static inline bool tw_is_scalar(tw_value_kind kind)
{
    return kind >= TW_VALUE_NONE && kind <= TW_VALUE_BYTES;
}

static inline bool tw_is_sequence(tw_value_kind kind)
{
    return kind >= TW_VALUE_LIST && kind <= TW_VALUE_SET;
}

static inline bool tw_is_buffer(tw_value_kind kind)
{
    return kind >= TW_VALUE_ARRAY && kind <= TW_VALUE_NDARRAY;
}

/* For a view that is a buffer. The CPU is always the empty device. A permuted one is copied into
 * the message's arena, and only that can fail: for lack of memory, which the caller reports. */
bool tw_view_buffer(const tw_view *view, tw_buffer *buffer);

/* For a view that is a sequence, a dict or a struct. */
tw_cursor tw_view_items(const tw_view *view);

/* For a view that is a struct. */
tw_value tw_view_field(const tw_view *view, size_t index);

/* The item of a dict with this key. Absent if there is none, or the view is no dict. */
tw_value tw_view_item(const tw_view *view, const char *key);

/* "an integer", or a class's name: for messages. */
tw_span tw_view_title(const tw_view *view);

/* Adds the cursor's place to a path, and is false. */
bool tw_path_cursor(tw_path *path, const tw_cursor *cursor);

/* The way to a value from the root of its message. It searches, so it is for errors and logs. */
tw_path tw_path_to(tw_value value);

/* The way to each of a message's embedded values, found in one pass that opens none. They belong to
 * the message. NULL if memory is out. */
tw_path *tw_embedded_paths(tw_message *message);

/* Leaves an error about a value in its message, unless one is there. It is false. */
TW_COLD bool tw_value_fail(tw_value value, tw_status status, const char *format, ...)
    TW_PRINTF(3, 4);

/* Says why a value is absent, for a writer that met one. It is false. */
TW_COLD bool tw_fail_absent(tw_value value, tw_error *error);

#endif
