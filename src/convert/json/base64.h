/* Bytes as JSON strings: base64, with the standard alphabet and padding. */
#ifndef TW_CONVERT_JSON_BASE64_H
#define TW_CONVERT_JSON_BASE64_H

#include <jansson.h>

#include "base/error.h"

/* A new reference, or NULL if memory is out. */
json_t *tw_base64_encode(tw_span bytes);

/* The caller frees the result. Its data is NULL on an error. */
tw_span tw_base64_decode(const json_t *string, tw_error *error);

#endif
