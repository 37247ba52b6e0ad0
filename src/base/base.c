#include <stdlib.h>

#include "base/base.h"

const char *tw_version(void)
{
    return TW_VERSION;
}

void tw_free(void *memory)
{
    free(memory);
}

bool tw_span_among(tw_span span, const char *words)
{
    for (const char *end; *words; words = end + (*end == ' ')) {
        end = strchrnul(words, ' ');
        if (tw_span_equal(span, (tw_span){(const uint8_t *)words, (size_t)(end - words)}))
            return true;
    }
    return false;
}
