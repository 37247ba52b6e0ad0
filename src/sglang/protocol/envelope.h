/* A message's envelope is the few fields that decide where it goes, such as its request id. They
 * are read in place from a native frame, and the other fields are skipped. */
#ifndef TW_SGLANG_PROTOCOL_ENVELOPE_H
#define TW_SGLANG_PROTOCOL_ENVELOPE_H

#include "sglang/protocol/protocol.h"
#include "wire/cursor.h"

typedef struct tw_envelope {
    const tw_message_info *info;
    unsigned flags;                    /* of the frame */
    tw_span fields;                    /* the bytes of all the message's fields */
    tw_index *index;                   /* of the frame, once the fields are read */
    const uint8_t *at[TW_LABEL_COUNT]; /* NULL for a field that the message lacks */
} tw_envelope;

/* Reads the header and the name. Fails if the protocol lacks the message or has another layout. */
bool tw_envelope_open(tw_envelope *e, const tw_protocol *protocol, tw_span frame, tw_error *error);

/* Checks that the rest is whole msgpack, and finds the labelled fields. Borrows `index`. */
bool tw_envelope_read(tw_envelope *e, tw_index *index, tw_error *error);

/* Inside SGLang a value may break its annotation, so the functions below accept what Python would.
 * A field that the message lacks reads as nil. */

/* Turns the item's token into a TW_INT, if the item is a flag, an integer, or an object whose state
 * is one, as numpy's integers are. Returns whether it could. */
bool tw_as_integer(tw_item *item);

bool tw_envelope_is_nil(const tw_envelope *e, tw_label label);

/* The result's data is NULL if the field is not text. */
tw_span tw_envelope_text(const tw_envelope *e, tw_label label);

/* Returns false unless the field is a flag or an integer that fits. numpy's integers count. */
bool tw_envelope_int(const tw_envelope *e, tw_label label, int64_t *value);

/* Gives Python's `field % divisor`, for an integer of any size. */
bool tw_envelope_remainder(const tw_envelope *e, tw_label label, uint32_t divisor, size_t *value);

/* The length of a request's input: its token ids, or else its rows of embeddings. */
size_t tw_envelope_input_length(const tw_envelope *e);

/* Reads a list of exactly `count` flags. */
bool tw_envelope_flags(const tw_envelope *e, tw_label label, bool *flags, size_t count);

/* Gives a cursor over the requests in a batch of them. */
bool tw_requests_open(tw_wire_cursor *requests, const tw_envelope *batch, tw_error *error);

/* Reads the next request of the batch. If it is not a request of this protocol, this fails, and the
 * cursor still moves past it. */
bool tw_requests_next(tw_wire_cursor *requests, const tw_envelope *batch,
                      const tw_protocol *protocol, tw_envelope *request);

/* Writes such a request into an empty writer, as a frame of its own. */
bool tw_envelope_write(const tw_envelope *request, tw_writer *w);

#endif
