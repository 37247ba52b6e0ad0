#include "base/base64.h"

enum {
    PAIR_BITS = 12, /* which two characters stand for */
    PAIRS = 1 << PAIR_BITS,
    WORTH_PAIRS = 16 << 10, /* bytes, from which on a table of the pairs repays its making */
};

static void write_group(uint8_t *out, const uint8_t *bytes)
{
    const uint32_t group = (uint32_t)bytes[0] << 16 | (uint32_t)bytes[1] << 8 | bytes[2];
    for (size_t i = 0; i < 4; i++)
        out[i] = (uint8_t)TW_BASE64_ALPHABET[group >> (18 - 6 * i) & 63];
}

/* Writes two groups at a time, and looks up two characters at a time. It loads eight bytes for each
 * six, so it stops short of the end. Returns how many bytes it has encoded. */
static TW_NOINLINE size_t write_by_pairs(uint8_t *out, tw_span bytes)
{
    uint16_t pairs[PAIRS];
    for (size_t i = 0; i < PAIRS; i++)
        pairs[i] = (uint16_t)(TW_BASE64_ALPHABET[i >> 6] | TW_BASE64_ALPHABET[i & 63] << 8);

    size_t at = 0;
    for (uint64_t bits; bytes.size - at >= sizeof bits; at += 6, out += 8) {
        memcpy(&bits, bytes.data + at, sizeof bits);
        bits = __builtin_bswap64(bits);
        uint64_t text = 0;
        for (size_t i = 0; i < 4; i++)
            text |= (uint64_t)pairs[(bits >> (64 - PAIR_BITS * (i + 1))) % PAIRS] << 16 * i;
        memcpy(out, &text, sizeof text);
    }
    return at;
}

void tw_base64_write(uint8_t *out, tw_span bytes)
{
    const size_t rest = bytes.size % 3, whole = bytes.size - rest;
    size_t at = bytes.size >= WORTH_PAIRS ? write_by_pairs(out, bytes) : 0;
    for (out += tw_base64_size(at); at < whole; at += 3, out += 4)
        write_group(out, bytes.data + at);
    if (rest > 0) {
        uint8_t last[3] = {0};
        memcpy(last, bytes.data + whole, rest);
        write_group(out, last);
        memset(out + 1 + rest, '=', 3 - rest);
    }
}
