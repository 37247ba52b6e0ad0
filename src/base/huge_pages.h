/* Cheaper memory for a buffer of many megabytes.
 *
 * malloc takes such a buffer fresh from the kernel, and a page fault for each 4 KiB of it then
 * costs several times as much as filling it does. Many systems give huge pages, with one fault for
 * each 2 MiB, only to memory that asks for them. numpy asks for its arrays from the same size on.
 */
#ifndef TW_BASE_HUGE_PAGES_H
#define TW_BASE_HUGE_PAGES_H

#include "base/base.h"

enum {
    TW_HUGE_BUFFER = 4 << 20,
};

TW_COLD void tw_ask_for_huge_pages(void *buffer, size_t size);

/* Call it on a new buffer, before its bytes are written. It changes none of them. */
static inline void tw_will_fill(void *buffer, size_t size)
{
    if (size >= TW_HUGE_BUFFER)
        tw_ask_for_huge_pages(buffer, size);
}

#endif
