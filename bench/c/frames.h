/* The input of a benchmark: frames on standard input, each after its length as a little-endian u32.
 */
#ifndef TW_BENCH_FRAMES_H
#define TW_BENCH_FRAMES_H

#include <stdio.h>
#include <tokenwire/base.h>

enum {
    MOST_FRAMES = 256,
    MOST_INPUT = 64 << 20,
};

/* Returns how many there are. */
static inline size_t read_frames(tw_span frames[MOST_FRAMES])
{
    static uint8_t input[MOST_INPUT];
    size_t left = fread(input, 1, sizeof input, stdin), count = 0;
    uint32_t size;
    for (const uint8_t *p = input; count < MOST_FRAMES && left >= sizeof size; p += size) {
        memcpy(&size, p, sizeof size);
        p += sizeof size;
        left -= sizeof size;
        if (size > left)
            break;
        left -= size;
        frames[count++] = (tw_span){p, size};
    }
    return count;
}

#endif
