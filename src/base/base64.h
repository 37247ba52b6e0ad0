/* Base64, with the standard alphabet and padding. */
#ifndef TW_BASE_BASE64_H
#define TW_BASE_BASE64_H

#include "base/base.h"

#define TW_BASE64_ALPHABET "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

static inline size_t tw_base64_size(size_t bytes)
{
    return (bytes + 2) / 3 * 4;
}

/* `out` has room for tw_base64_size of them. */
void tw_base64_write(uint8_t *out, tw_span bytes);

#endif
