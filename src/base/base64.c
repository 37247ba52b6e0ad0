#include "base/base64.h"

static void write_group(uint8_t *out, const uint8_t *bytes)
{
    const uint32_t group = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 8 | bytes[2];
    for (size_t i = 0; i < 4; i++)
        out[i] = (uint8_t)TW_BASE64_ALPHABET[group >> (18 - 6 * i) & 63];
}

void tw_base64_write(uint8_t *out, tw_span bytes)
{
    const size_t rest = bytes.size % 3, whole = bytes.size - rest;
    for (size_t at = 0; at < whole; at += 3, out += 4)
        write_group(out, bytes.data + at);
    if (rest > 0) {
        uint8_t last[3] = {0};
        memcpy(last, bytes.data + whole, rest);
        write_group(out, last);
        memset(out + 1 + rest, '=', 3 - rest);
    }
}
