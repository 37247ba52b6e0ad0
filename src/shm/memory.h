/* Files of shared memory.
 *
 * Each is a memfd. It has no name in any file system, so the kernel frees it with its last
 * descriptor or mapping, however their process ends. It is sealed against shrinking, so a peer
 * cannot turn an access into a SIGBUS. */
#ifndef TW_SHM_MEMORY_H
#define TW_SHM_MEMORY_H

#include "base/descriptors.h"

/* False if this process has a limit on the size of its files, and so makes none of these. */
bool tw_memory_is_allowed(void);

/* A file whose `size` bytes are allocated and zero, or -1 with errno set. */
int tw_memory_create(const char *name, size_t size);

/* Makes one and maps it, shared and writable. NULL with errno set, and then `*fd` is -1. */
void *tw_memory_new(const char *name, size_t size, int *fd);

/* From now on the file can be changed only through the mappings that it has. That takes Linux 5.1,
 * and elsewhere this does nothing. */
void tw_memory_protect(int fd);

/* Maps the start of a file, with mmap's `protection` and `flags`. The file may be a peer's: unless
 * it is one of these and has `size` bytes, the result is NULL, and errno is EPROTO. */
void *tw_memory_map(int fd, size_t size, int protection, int flags);

#endif
