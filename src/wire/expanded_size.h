/* What a native frame stands for, with every reference followed and every table spelled out. It is
 * worked out in time linear in the frame, so one that stands for too much costs little to refuse.
 */
#ifndef TW_WIRE_EXPANDED_SIZE_H
#define TW_WIRE_EXPANDED_SIZE_H

#include "wire/native.h"

/* Both stop growing at a number far beyond any limit. */
typedef struct tw_weight {
    uint64_t values, bytes;
} tw_weight;

/* Fails if the frame is not whole msgpack, refers to nothing, or nests far past `max_depth`. */
bool tw_weigh(tw_span frame, unsigned max_depth, tw_weight *weight, tw_error *error);

/* The most that a row gains as an object, if its table's class name and keys take these bytes. */
static inline uint64_t tw_row_growth(size_t names_size)
{
    return names_size + 4; /* the head and the marker of an object form */
}

#endif
