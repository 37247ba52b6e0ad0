#include "message/row_pattern.h"

#include "base/utf8.h"
#include "wire/reader.h"

enum {
    HIGH_BIT = 0x80, /* clear in ASCII, and in an integer that is its own head */
};

void tw_mould_cast(tw_mould *mould, tw_span value)
{
    uint8_t *mask = (uint8_t *)mould->mask;
    memset(mask, 0, TW_MOULD_SIZE);
    memcpy(mould->model, value.data, TW_MOULD_SIZE);

    tw_reader r = tw_reader_of(value, NULL);
    tw_token token;
    for (size_t at = 0; at < value.size && tw_read(&r, &token); at = tw_reader_offset(&r)) {
        mask[at] = value.data[at] < TW_MP_FIXMAP ? HIGH_BIT : UINT8_MAX;
        if (token.family == TW_INT || token.family == TW_FLOAT)
            continue;
        size_t end = tw_reader_offset(&r);
        size_t free_bytes =
            token.family == TW_STR && tw_is_ascii(token.bytes) ? token.bytes.size : 0;
        for (size_t i = at + 1; i < end; i++)
            mask[i] = i < end - free_bytes ? UINT8_MAX : HIGH_BIT;
    }
}
