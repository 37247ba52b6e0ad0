/* Finds each row's token ids in a batch of outputs, as <tokenwire/outputs.h> describes. */
#include <tokenwire/outputs.h>

#include "message/view.h"

/* Older releases have a list of ids for each row. Newer ones have all ids in one flat array, and
 * offsets that say where each row starts and ends. */
typedef struct columns {
    tw_value lists, offsets;
    tw_tokens flat;
} columns;

static columns columns_of(tw_value batch)
{
    const tw_value flat = tw_find(batch, "output_ids_flat");
    if (!tw_is_set(flat))
        return (columns){.lists = tw_get(batch, "output_ids")};
    return (columns){.offsets = tw_get(batch, "output_ids_offsets"), .flat = tw_as_tokens(flat)};
}

static tw_tokens slice(const columns *c, tw_value start, tw_value end)
{
    const uint64_t first = tw_as_uint(start), last = tw_as_uint(end);
    if (first > last || last > c->flat.count)
        tw_value_fail(end, TW_ERR_MALFORMED, "the offsets do not fit the %zu ids", c->flat.count);
    else if (first < last)
        return (tw_tokens){(const char *)c->flat.data + first * sizeof(int64_t), last - first};
    return (tw_tokens){0};
}

tw_tokens tw_row_tokens(tw_value batch, size_t row)
{
    const columns c = columns_of(batch);
    if (!c.offsets.at)
        return tw_as_tokens(tw_at(c.lists, row));
    const tw_value start = tw_at(c.offsets, row);
    return slice(&c, start, tw_at(c.offsets, row + 1));
}

size_t tw_read_row_tokens(tw_value batch, tw_tokens *rows, size_t room)
{
    const columns c = columns_of(batch);
    if (!c.offsets.at)
        return tw_read_token_lists(c.lists, rows, room);
    tw_cursor offsets = tw_items(c.offsets);
    if (!tw_next(&offsets))
        return 0;
    const size_t count = offsets.count - 1;
    if (count > room) {
        tw_value_fail(batch, TW_ERR_ARGUMENT, "there are %zu rows, and room for %zu", count, room);
        return 0;
    }
    for (tw_value start = offsets.value; tw_next(&offsets); start = offsets.value)
        rows[offsets.index - 1] = slice(&c, start, offsets.value);
    return count;
}
