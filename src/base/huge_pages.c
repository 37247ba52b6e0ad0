#include "base/huge_pages.h"

#include <sys/mman.h>
#include <unistd.h>

/* The range takes in the whole of the buffer's first and last pages. Advice for only a part of
 * malloc's mapping would cut that in pieces, which realloc could then not move without a copy. */
void tw_ask_for_huge_pages(void *buffer, size_t size)
{
    const size_t before = (uintptr_t)buffer % (size_t)sysconf(_SC_PAGESIZE);
    (void)madvise((uint8_t *)buffer - before, before + size, MADV_HUGEPAGE);
}
