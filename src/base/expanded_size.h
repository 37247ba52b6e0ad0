/* What a frame or a pickle stands for once every shared reference is followed. Whoever prints,
 * compares or hashes a value follows them, and forty references can make a trillion. */
#ifndef TW_BASE_EXPANDED_SIZE_H
#define TW_BASE_EXPANDED_SIZE_H

#include <inttypes.h>

#include "base/error.h"

enum {
    TW_BYTES_PER_VALUE = 16, /* the ratio of the two limits */
};

typedef struct tw_expanded_size {
    uint64_t values, bytes;
} tw_expanded_size;

/* Both stop growing at a number far beyond any limit. */
static inline void tw_add_size(tw_expanded_size *total, tw_expanded_size more)
{
    const uint64_t most = UINT64_MAX / 4;
    total->values = total->values + more.values < most ? total->values + more.values : most;
    total->bytes = total->bytes + more.bytes < most ? total->bytes + more.bytes : most;
}

/* Bytes are cheap to pass on, so 256 requests can share a prompt or an image of any size. */
static inline uint64_t tw_expanded_bytes_limit(size_t input_size)
{
    return TW_BYTES_PER_VALUE * tw_expansion_limit(input_size);
}

static inline bool tw_check_expansion(tw_expanded_size size, size_t input_size, tw_error *error)
{
    const uint64_t values = tw_expansion_limit(input_size);
    const uint64_t bytes = tw_expanded_bytes_limit(input_size);
    return (size.values <= values && size.bytes <= bytes) ||
           TW_FAIL(error, TW_ERR_LIMIT, input_size,
                   "shared references expand past the limit of %" PRIu64 " values or %" PRIu64
                   " bytes",
                   values, bytes);
}

#endif
