/* What a message is inside.
 *
 * Views read one thing only: msgpack that has been validated, and has no shared or pooled
 * form. For most frames that is the frame itself. A pickle, or a native frame with such forms, is
 * first rewritten into it. */
#ifndef TW_MESSAGE_MESSAGE_H
#define TW_MESSAGE_MESSAGE_H

#include <tokenwire/message.h>

#include "base/expanded_size.h"
#include "message/tables.h"
#include "schema/schema.h"

/* A pickle or an extension in a message. It is opened when it is first read, so a program that
 * never looks at `time_stats` never pays for it. */
typedef struct tw_sealed {
    const uint8_t *at; /* the value in the body */
    tw_span content;
    bool is_extension;
    int8_t ext_type;
    size_t group;   /* the pickled values of one field of one request share a memo */
    tw_span opened; /* on the heap; empty until it is needed */
} tw_sealed;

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

    tw_sealed *sealed; /* in the order of their places */
    size_t sealed_count, sealed_capacity;
    size_t spent;          /* of the allowance for opening those that are pickles */
    unsigned failed_opens; /* since the last check */

    tw_tables tables;

    tw_error error; /* of reads */
    tw_arena arena; /* for what reads must copy */
    void *own_frame, *own_body;
    void (*free_frame)(void *own_frame);
};

/* Frees what a message holds, but not the message. */
void tw_message_reset(tw_message *message);

/* Makes a message of the native frame that `w` has written on the heap, whose memory it takes in
 * any case. NULL on an error, which is the writer's. */
tw_message *tw_message_adopt(const tw_schema *schema, tw_writer *w);

/* The value that the library itself wrote in `bytes`, which needs no validation. `holder` stands
 * in for a message, and is only good for passing the value to a converter. */
tw_value tw_trusted_value(tw_message *holder, const tw_schema *schema, const tw_type *type,
                          tw_span bytes);

/* A writer for what `size` bytes of input may expand to, with their shared references followed. */
tw_writer tw_expansion_writer(const tw_schema *schema, size_t size, tw_error *error);

static inline tw_span tw_written(const tw_writer *w)
{
    return (tw_span){w->start, tw_writer_size(w)};
}

/* What errors call a message. */
static inline tw_span tw_message_title(const tw_message *message)
{
    const tw_type *type = message->type ? message->type : message->draft_of;
    return type ? type->name : tw_span_of("frame");
}

#endif
