/* The shape of one small value, against which the next can be tested in a few instructions.
 *
 * The rows of a batch mostly differ only in the bytes of their numbers and their text. A value
 * that has the same heads in the same places as a valid one is valid too, and is as long. So the
 * processor can go on to the next row without waiting for the bytes of this one. */
#ifndef TW_MESSAGE_ROW_PATTERN_H
#define TW_MESSAGE_ROW_PATTERN_H

#include "base/base.h"

enum {
    TW_ROW_PATTERN_SIZE = 64,
};

/* SSE2 or NEON, which every 64-bit processor has. */
typedef uint64_t tw_block __attribute__((vector_size(16)));

typedef struct tw_row_pattern {
    tw_block
        mask[TW_ROW_PATTERN_SIZE / sizeof(tw_block)]; /* the bits that must be as in the model */
    tw_block model[TW_ROW_PATTERN_SIZE / sizeof(tw_block)];
} tw_row_pattern;

/* Takes the shape of a valid value, whose type must admit any number where it admits one, and any
 * text where it admits one. TW_ROW_PATTERN_SIZE bytes must be readable there, and it is no longer.
 */
void tw_row_pattern_take(tw_row_pattern *pattern, tw_span value);

/* Reads TW_ROW_PATTERN_SIZE bytes at `p`. */
TW_INLINE bool tw_row_pattern_fits(const tw_row_pattern *pattern, const uint8_t *p)
{
    tw_block differences = {0}, block;
#pragma GCC unroll 4
    for (size_t i = 0; i < TW_COUNT(pattern->mask); i++) {
        memcpy(&block, p + i * sizeof block, sizeof block);
        differences |= (block ^ pattern->model[i]) & pattern->mask[i];
    }
    return !(differences[0] | differences[1]);
}

#endif
