#include "base/base64.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void tw_base64_encode(tw_span bytes, char *text)
{
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t count = bytes.size - at < 3 ? bytes.size - at : 3;
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)bytes.data[at + i] << (16 - 8 * i);
        memset(text, '=', 4);
        for (size_t i = 0; i <= count; i++)
            text[i] = alphabet[group >> (18 - 6 * i) & 63];
        text += 4;
    }
}

bool tw_base64_decode(tw_span text, uint8_t *bytes, size_t *size)
{
    if (text.size % 4 != 0)
        return false;
    for (int pads = 0; pads < 2 && text.size > 0 && text.data[text.size - 1] == '='; pads++)
        text.size--;

    uint32_t bits = 0;
    unsigned held = 0;
    *size = 0;
    for (size_t i = 0; i < text.size; i++) {
        const char *digit = memchr(alphabet, text.data[i], sizeof alphabet - 1);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - alphabet);
        held += 6;
        if (held >= 8) {
            held -= 8;
            bytes[(*size)++] = (uint8_t)(bits >> held);
        }
    }
    return true;
}
