#include "convert/json/base64.h"

#include <stdlib.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

json_t *tw_base64_encode(tw_span bytes)
{
    char *text = malloc(bytes.size / 3 * 4 + 4), *end = text;
    if (!text)
        return NULL;
    for (size_t at = 0; at < bytes.size; at += 3, end += 4) {
        size_t count = bytes.size - at < 3 ? bytes.size - at : 3;
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)bytes.data[at + i] << (16 - 8 * i);
        memset(end, '=', 4);
        for (size_t i = 0; i <= count; i++)
            end[i] = alphabet[group >> (18 - 6 * i) & 63];
    }
    json_t *json = json_stringn_nocheck(text, (size_t)(end - text));
    free(text);
    return json;
}

tw_span tw_base64_decode(const json_t *string, tw_error *error)
{
    const char *text = json_string_value(string);
    const size_t size = json_string_length(string), digits = text ? strspn(text, alphabet) : 0;
    if (!text || size % 4 != 0 || size - digits > 2 ||
        strspn(text + digits, "=") != size - digits) {
        tw_error_set(error, TW_ERR_MALFORMED, 0, "expected bytes in base64");
        return (tw_span){0};
    }
    uint8_t *bytes = malloc(size + 1);
    if (!bytes)
        (void)TW_NO_MEMORY(error);
    size_t count = 0;
    uint32_t bits = 0;
    for (size_t i = 0; bytes && i < digits; i++) {
        bits = bits << 6 | (uint32_t)(strchr(alphabet, text[i]) - alphabet);
        if (i % 4 > 0) /* each digit but a group's first ends a byte */
            bytes[count++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return (tw_span){bytes, count};
}
