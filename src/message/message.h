/* What a message is inside.
 *
 * Views read one thing only: msgpack that has been validated, and has no shared or pooled
 * form. For most frames that is the frame itself. A pickle, or a native frame with such forms, is
 * first rewritten into it. */
#ifndef TW_MESSAGE_MESSAGE_H
#define TW_MESSAGE_MESSAGE_H

#include <tokenwire/message.h>

#include "base/expanded_size.h"
#include "message/embedded.h"
#include "schema/schema.h"

enum {
    TW_INDEXED_FIELDS = 96,
};

struct tw_message {
    const tw_schema *schema;
    tw_format format;
    tw_span frame;
    tw_span pickle; /* the whole message, if it came as a pickle or in a wrapper */
    tw_span body;   /* what views read */
    tw_value root;
    const tw_type *type;
    const tw_type *draft_of; /* the type that a draft is to become, for errors */

    /* Where the first fields of `type` start, so that finding one passes over no other. */
    size_t indexed;
    const uint8_t *fields[TW_INDEXED_FIELDS];

    /* A stock sender left out fields at the end of a record, or gave ones that the schema lacks. */
    bool has_left_out, has_skipped;

    tw_embedded_list tables;   /* which hold no table, pickle or shared value */
    tw_embedded_list embedded; /* pickles and extensions */
    size_t spent;              /* of the allowance for opening those that are pickles */
    unsigned failed_opens;     /* since the last check */

    tw_error error; /* of reads */
    tw_arena arena; /* for what reads must copy */
    void *own_frame, *own_body;
    void (*free_frame)(void *own_frame);
};

/* Frees what a message holds, but not the message. */
void tw_message_reset(tw_message *message);

/* A message that borrows the frame and has not been validated, or NULL with an error. */
tw_message *tw_message_new(const tw_schema *schema, tw_format format, tw_span frame,
                           tw_error *error);

/* The same for a native frame that `w` has written on the heap, whose memory it takes in any case.
 */
tw_message *tw_message_of_written(const tw_schema *schema, tw_writer *w);

/* Whether its body is stock msgpack. */
static inline bool tw_is_stock(const tw_message *message)
{
    return message->format == TW_FORMAT_MSGPACK && message->pickle.size == 0;
}

/* The pickle or extension at this place, or NULL if the value is an ordinary one. */
static inline tw_embedded *tw_embedded_at(tw_value value)
{
    bool has_any = value.at && value.message->embedded.count > 0;
    return has_any ? tw_embedded_find(&value.message->embedded, value.at) : NULL;
}

/* The value that the library itself wrote in `bytes`, which needs no validation. `holder` stands
 * in for a message, and is only good for passing the value to a converter. */
tw_value tw_trusted_value(tw_message *holder, const tw_schema *schema, const tw_type *type,
                          tw_span bytes);

/* A writer for what `size` bytes of input may expand to, with their shared references followed. */
tw_writer tw_expansion_writer(const tw_schema *schema, size_t size, tw_error *error);

/* What errors call a message. */
static inline tw_span tw_message_title(const tw_message *message)
{
    const tw_type *type = message->type ? message->type : message->draft_of;
    return type ? type->name : tw_span_of("frame");
}

#endif
