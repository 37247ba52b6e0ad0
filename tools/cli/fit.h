/* Tells whether a schema is the sender's.
 *
 * A native frame has a fingerprint, and a pickle names its fields. A stock frame has only their
 * order, and may lack the last ones or have more. So the frame of one release can pass for a short
 * or a long one of another, with its values under the wrong names. */
#ifndef TW_CLI_FIT_H
#define TW_CLI_FIT_H

#include <tokenwire/message.h>

/* tw_decode, which also refuses such a frame if another release explains it in full. An error names
 * the built-in schemas that fit the frame. */
tw_message *decode_if_fitting(const tw_schema *schema, tw_span bytes, tw_error *error);

/* A bit for each built-in schema that fits the frame. */
uint64_t fitting_schemas(tw_span bytes);

/* "; it fits --schema 0.5.15 or 0.5.18", or for none "". It lasts until the next call. */
const char *suggestion_of(uint64_t schemas);

#endif
