#include "message/row_pattern.h"

#include "base/utf8.h"
#include "wire/reader.h"

enum {
    HIGH_BIT = 0x80, /* clear in ASCII, and in an integer that is its own head */
};

void tw_row_pattern_take(tw_row_pattern *pattern, tw_span value)
{
    uint8_t *mask = (uint8_t *)pattern->mask;
    memset(mask, 0, TW_ROW_PATTERN_SIZE);
    memcpy(pattern->model, value.data, TW_ROW_PATTERN_SIZE);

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
