#include "base/bulk_copy.h"

#ifdef __SSE2__
#include <emmintrin.h>

enum {
    LINE = 64,
    LARGEST_CACHED = 12 << 20, /* with its source, about what a last cache can hold */
};

static void stream_lines(uint8_t *to, const uint8_t *from, size_t size)
{
    for (size_t line = 0; line < size; line += LINE) {
        const __m128i_u *in = (const void *)(from + line);
        __m128i *out = (void *)(to + line);
        const __m128i a = _mm_loadu_si128(in), b = _mm_loadu_si128(in + 1);
        const __m128i c = _mm_loadu_si128(in + 2), d = _mm_loadu_si128(in + 3);
        _mm_stream_si128(out, a);
        _mm_stream_si128(out + 1, b);
        _mm_stream_si128(out + 2, c);
        _mm_stream_si128(out + 3, d);
    }
    _mm_sfence(); /* or they could be seen after the store that publishes them */
}

void tw_bulk_copy(uint8_t *to, const uint8_t *from, size_t size, size_t total)
{
    const size_t head = -(uintptr_t)to % LINE;
    if (total <= LARGEST_CACHED || size < head) {
        memcpy(to, from, size);
        return;
    }
    const size_t tail = (size - head) % LINE;
    memcpy(to, from, head);
    stream_lines(to + head, from + head, size - head - tail);
    memcpy(to + size - tail, from + size - tail, tail);
}
#else
/* ARM's cores see for themselves that whole lines are being written. */
void tw_bulk_copy(uint8_t *to, const uint8_t *from, size_t size, size_t total)
{
    (void)total;
    memcpy(to, from, size);
}
#endif
