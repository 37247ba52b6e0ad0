#include "transport/link/parts.h"

#include <stdlib.h>

bool tw_parts_add(tw_span *packed, tw_span part)
{
    const size_t size = packed->size + sizeof part.size + part.size;
    uint8_t *bytes = realloc((void *)packed->data, size);
    if (!bytes)
        return false;
    memcpy(bytes + packed->size, &part.size, sizeof part.size);
    if (part.size > 0)
        memcpy(bytes + size - part.size, part.data, part.size);
    *packed = (tw_span){bytes, size};
    return true;
}

tw_span tw_parts_take(tw_span *rest)
{
    tw_span part = *rest;
    size_t size;
    if (rest->size >= sizeof size) {
        memcpy(&size, rest->data, sizeof size);
        if (size <= rest->size - sizeof size)
            part = (tw_span){rest->data + sizeof size, size};
    }
    const uint8_t *end = part.data + part.size;
    *rest = (tw_span){end, rest->size - (size_t)(end - rest->data)};
    return part;
}
