/* Base64 with the standard alphabet and padding. */
#ifndef TW_BASE_BASE64_H
#define TW_BASE_BASE64_H

#include "base/base.h"

static inline size_t tw_base64_size(size_t size)
{
    return (size + 2) / 3 * 4;
}

/* `text` has room for tw_base64_size(bytes.size) characters. */
void tw_base64_encode(tw_span bytes, char *text);

/* `bytes` has room for text.size bytes. False if the text is not base64. */
bool tw_base64_decode(tw_span text, uint8_t *bytes, size_t *size);

#endif
