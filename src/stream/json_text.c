#include "stream/json_text.h"

enum {
    LONGEST_ESCAPE = sizeof "\\u001f" - 1,
    LONGEST_DECIMAL = sizeof "-9223372036854775808" - 1,
};

static uint8_t *pack_escape(uint8_t *p, uint8_t byte)
{
    static const char letters['\\' + 1] = {
        ['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
        ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't',
    };
    static const char digits[] = "0123456789abcdef";
    if (letters[byte]) {
        const char escape[] = {'\\', letters[byte]};
        return mempcpy(p, escape, sizeof escape);
    }
    const char escape[] = {'\\', 'u', '0', '0', digits[byte >> 4], digits[byte & 0xf]};
    return mempcpy(p, escape, sizeof escape);
}

void tw_write_escaped(tw_writer *w, tw_span text)
{
    for (size_t i = 0; i < text.size && tw_reserve(w, LONGEST_ESCAPE); i++) {
        const uint8_t byte = text.data[i];
        const bool is_plain = byte >= ' ' && byte != '"' && byte != '\\';
        w->pos = is_plain ? tw_pack_byte(w->pos, byte) : pack_escape(w->pos, byte);
    }
}

void tw_write_decimal(tw_writer *w, int64_t value)
{
    uint8_t digits[LONGEST_DECIMAL];
    uint8_t *const end = digits + sizeof digits;
    uint8_t *first = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do {
        *--first = (uint8_t)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (value < 0)
        *--first = '-';
    tw_write_raw(w, (tw_span){first, (size_t)(end - first)});
}

void tw_write_decimals(tw_writer *w, const int64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (tw_writer_size(w) > 0)
            tw_write_raw(w, tw_span_of(","));
        tw_write_decimal(w, values[i]);
    }
}
