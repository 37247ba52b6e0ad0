#include "stream/chunk.h"

static const uint8_t line_end[] = {'\r', '\n'};

enum {
    LONGEST_HEAD = 2 * sizeof(size_t) + sizeof line_end,
};

/* Writes the head backwards, so that it ends at `end`, and returns where it starts. */
static uint8_t *pack_head_before(uint8_t *end, size_t size)
{
    uint8_t *head = memcpy(end - sizeof line_end, line_end, sizeof line_end);
    do {
        *--head = (uint8_t)"0123456789abcdef"[size & 0xf];
        size >>= 4;
    } while (size > 0);
    return head;
}

void tw_chunk_begin(tw_writer *w)
{
    w->pos = w->start;
    if (tw_reserve(w, LONGEST_HEAD))
        w->pos += LONGEST_HEAD;
}

tw_span tw_chunk_end(tw_writer *w)
{
    tw_write_raw(w, (tw_span){line_end, sizeof line_end});
    if (!tw_writer_finish(w))
        return (tw_span){0};
    const size_t size = tw_writer_size(w) - LONGEST_HEAD - sizeof line_end;
    const uint8_t *head = pack_head_before(w->start + LONGEST_HEAD, size);
    return (tw_span){head, (size_t)(w->pos - head)};
}

bool tw_chunk_data(tw_span chunk, tw_span *data)
{
    const uint8_t *newline = chunk.size > 0 ? memchr(chunk.data, '\n', chunk.size) : NULL;
    const size_t head_size = newline ? (size_t)(newline - chunk.data) + 1 : chunk.size;
    if (chunk.size - head_size <= sizeof line_end)
        return false;
    *data = (tw_span){chunk.data + head_size, chunk.size - head_size - sizeof line_end};

    uint8_t room[LONGEST_HEAD];
    const uint8_t *head = pack_head_before(room + sizeof room, data->size);
    const tw_span expected = {head, (size_t)(room + sizeof room - head)};
    return tw_span_equal((tw_span){chunk.data, head_size}, expected) &&
           memcmp(data->data + data->size, line_end, sizeof line_end) == 0;
}
