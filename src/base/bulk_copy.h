/* Copies that are a part of one too large for the processor's caches.
 *
 * An ordinary store first reads its line from memory, only to overwrite it. memcpy avoids that too,
 * but only when one call moves up to hundreds of megabytes, and a message may have many buffers. */
#ifndef TW_BASE_BULK_COPY_H
#define TW_BASE_BULK_COPY_H

#include "base/base.h"

/* As memcpy. `total` is the bytes of all the copies that go with this one. */
void tw_bulk_copy(uint8_t *to, const uint8_t *from, size_t size, size_t total);

#endif
