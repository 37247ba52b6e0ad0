/* src/sglang/mooncake.h in terms that ctypes can call. */
#include <stdlib.h>

#include "sglang/mooncake.h"

typedef void result_fn(bool ok, const void *data, size_t size);

/* Gives `result` the frame of items, or the error. */
/* NOLINTNEXTLINE(misc-use-internal-linkage) */
void items(const uint8_t *media, size_t size, bool newer, size_t *counts, result_fn *result)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    if (tw_mooncake_items((tw_span){media, size}, newer ? TW_RELEASE_1_0 : TW_RELEASE_0_5,
                          TW_DEFAULT_LIMITS, &w, counts))
        result(true, w.start, tw_writer_size(&w));
    else
        result(false, error.message, strlen(error.message));
    free(w.start);
}
