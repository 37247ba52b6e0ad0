/* A byte that picks the schema, then a pickle. */
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0 || !is_pickle((tw_span){data + 1, size - 1}))
        return NOT_FOR_CORPUS;
    exercise_frame(schema_numbered(data[0]), (tw_span){data + 1, size - 1});
    return 0;
}
