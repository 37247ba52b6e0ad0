#include "wire/writer.h"

#include <stdlib.h>

#include "base/huge_pages.h"

/* A large buffer is often followed by a few small fields, which should not move it again. */
enum {
    HEADROOM = 1024,
};

static uint8_t *resize_on_heap(tw_writer *w, size_t capacity)
{
    return realloc(w->start, capacity);
}

tw_writer tw_writer_on_heap(size_t max_size, tw_error *error)
{
    return (tw_writer){.max_size = max_size, .resize = resize_on_heap, .error = error};
}

static bool over_limit(tw_writer *w)
{
    return TW_FAIL(w->error, TW_ERR_LIMIT, tw_writer_size(w),
                   "the frame is larger than the limit of %zu bytes", w->max_size);
}

static bool grow(tw_writer *w, size_t room)
{
    size_t size = tw_writer_size(w);
    size_t ceiling = w->max_size + TW_MAX_HEAD;
    if (size > ceiling || room > ceiling - size)
        return over_limit(w);

    size_t capacity = size + (room > size ? room : size) + HEADROOM;
    if (capacity > ceiling)
        capacity = ceiling;
    uint8_t *start = w->resize(w, capacity);
    if (!start)
        return TW_FAIL(w->error, TW_ERR_MEMORY, size, "no memory for a frame of %zu bytes",
                       capacity);
    tw_will_fill(start, capacity);
    w->start = start;
    w->pos = start + size;
    w->end = start + capacity;
    return true;
}

bool tw_writer_grow(tw_writer *w, size_t room)
{
    if (w->error->status == TW_OK && grow(w, room))
        return true;
    w->end = w->pos;
    return false;
}

void tw_writer_too_long(tw_writer *w, size_t length)
{
    tw_error_set(w->error, TW_ERR_LIMIT, tw_writer_size(w),
                 "a length of %zu does not fit the 32 bits that msgpack has for it", length);
    w->end = w->pos;
}

bool tw_writer_finish(tw_writer *w)
{
    return tw_writer_size(w) > w->max_size ? over_limit(w) : w->error->status == TW_OK;
}

void tw_write_ext_head(tw_writer *w, int8_t type, size_t size)
{
    if (size > UINT32_MAX) {
        tw_writer_too_long(w, size);
        return;
    }
    if (!tw_reserve(w, TW_MAX_HEAD))
        return;

    if (size <= 16 && __builtin_popcountl(size) == 1)
        w->pos = tw_pack_byte(w->pos, TW_MP_FIXEXT1 + (unsigned)__builtin_ctzl(size));
    else if (size <= UINT8_MAX)
        w->pos = tw_pack_head(w->pos, TW_MP_EXT8, 1, size);
    else if (size <= UINT16_MAX)
        w->pos = tw_pack_head(w->pos, TW_MP_EXT16, 2, size);
    else
        w->pos = tw_pack_head(w->pos, TW_MP_EXT32, 4, size);
    w->pos = tw_pack_byte(w->pos, (uint8_t)type);
}
