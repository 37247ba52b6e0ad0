#include "base/utf8.h"

/* The length of the multi-byte character that opens `p`, or 0 if it is not one. */
static size_t character_size(const uint8_t *p, size_t left, bool may_be_surrogate)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t size = p[0] >= 0xf8 ? 0 : p[0] >= 0xf0 ? 4 : p[0] >= 0xe0 ? 3 : p[0] >= 0xc0 ? 2 : 0;
    if (size == 0 || size > left)
        return 0;
    uint32_t code = p[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((p[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (p[i] & 0x3fU);
    }
    bool surrogate = !may_be_surrogate && code >= 0xd800 && code <= 0xdfff;
    return code < least[size] || code > 0x10ffff || surrogate ? 0 : size;
}

TW_INLINE bool is_text(tw_span text, bool may_have_surrogates)
{
    if (tw_is_ascii(text))
        return true;
    for (size_t i = 0; i < text.size;) {
        size_t size = text.data[i] < 0x80
                          ? 1
                          : character_size(text.data + i, text.size - i, may_have_surrogates);
        if (size == 0)
            return false;
        i += size;
    }
    return true;
}

bool tw_is_utf8(tw_span text)
{
    return is_text(text, false);
}

bool tw_is_python_text(tw_span text)
{
    return is_text(text, true);
}

void tw_make_printable(char *text)
{
    uint8_t *p = (uint8_t *)text;
    for (size_t left = strlen(text), size; left > 0; p += size, left -= size) {
        size = *p < 0x80 ? 1 : character_size(p, left, false);
        const bool is_control = *p < ' ' || *p == 0x7f || (size == 2 && *p == 0xc2 && p[1] < 0xa0);
        if (size == 0 || is_control) {
            *p = '?';
            size = 1;
        }
    }
}
