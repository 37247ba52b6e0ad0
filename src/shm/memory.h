/* Files of shared memory.
 *
 * Each is a memfd. It has no name in any file system, so the kernel frees it with its last
 * descriptor or mapping, however their process ends. It is sealed against shrinking, so a peer
 * cannot turn an access into a SIGBUS. */
#ifndef TW_SHM_MEMORY_H
#define TW_SHM_MEMORY_H

#include "base/base.h"

/* A file whose `size` bytes are allocated and zero, or -1 with errno set. */
int tw_memory_create(const char *name, size_t size);

/* Maps the start of a file, writable, with mmap's `flags`. The file may be a peer's: unless it is
 * one of these and has `size` bytes, the result is NULL, with errno set. */
void *tw_memory_map(int fd, size_t size, int flags);

/* Closes a descriptor unless it is -1, and makes it -1. It leaves errno alone. */
void tw_close(int *fd);

/* The soft limit on this process's descriptors. */
size_t tw_descriptor_limit(void);

#endif
