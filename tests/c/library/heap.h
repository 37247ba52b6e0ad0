/* Counts the library's and jansson's allocations, and makes one of them fail. The programs that
 * include this are linked with --wrap. What libc and libzmq allocate for themselves is not seen. */
#ifndef TW_TESTS_LIBRARY_HEAP_H
#define TW_TESTS_LIBRARY_HEAP_H

#include <errno.h>
#include <jansson.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

static struct {
    size_t calls, failing_call;
    atomic_size_t live; /* bytes; a thread of ZeroMQ's may free a frame */
    size_t peak;
} heap;

static inline bool heap_refuses(void)
{
    if (++heap.calls != heap.failing_call)
        return false;
    errno = ENOMEM;
    return true;
}

static inline void *heap_count(void *memory)
{
    const size_t size = malloc_usable_size(memory);
    const size_t live = atomic_fetch_add(&heap.live, size) + size;
    heap.peak = live > heap.peak ? live : heap.peak;
    return memory;
}

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,misc-use-internal-linkage,misc-definitions-in-*) */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void __real_free(void *memory);

void *__wrap_malloc(size_t size)
{
    return heap_refuses() ? NULL : heap_count(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return heap_refuses() ? NULL : heap_count(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t size)
{
    if (heap_refuses())
        return NULL;
    heap.live -= malloc_usable_size(memory);
    return heap_count(__real_realloc(memory, size));
}

void __wrap_free(void *memory)
{
    heap.live -= malloc_usable_size(memory);
    __real_free(memory);
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,misc-use-internal-linkage,misc-definitions-in-*) */

static inline void count_jansson_too(void)
{
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
}

#endif
