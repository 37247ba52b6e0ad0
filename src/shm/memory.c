#include "shm/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    SEAL_FUTURE_WRITE = 0x10, /* F_SEAL_FUTURE_WRITE, which glibc has only since 2.30 */
    BLOCK = 512,              /* the unit of st_blocks */
};

bool tw_memory_is_allowed(void)
{
    struct rlimit limit; /* to outgrow one would raise SIGXFSZ */
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY;
}

static bool allocate(int fd, size_t size)
{
    while (fallocate(fd, 0, 0, (off_t)size) != 0) {
        if (errno != EINTR)
            return false;
    }
    return true;
}

int tw_memory_create(const char *name, size_t size)
{
    if (!tw_memory_is_allowed()) {
        errno = EFBIG;
        return -1;
    }
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && (!allocate(fd, size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) != 0))
        tw_close(&fd);
    return fd;
}

static void *map(int fd, size_t size, int protection, int flags)
{
    void *memory = mmap(NULL, size, protection, flags, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void *tw_memory_new(const char *name, size_t size, int *fd)
{
    *fd = tw_memory_create(name, size);
    void *memory =
        *fd < 0 ? NULL : map(*fd, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE);
    if (!memory)
        tw_close(fd);
    return memory;
}

void tw_memory_protect(int fd)
{
    (void)fcntl(fd, F_ADD_SEALS, SEAL_FUTURE_WRITE);
}

/* Its pages must exist, so that a peer cannot have us allocate what has cost it nothing. A file of
 * huge pages can be sealed too, but may lack them. */
static bool is_shared_memory(int fd, size_t size)
{
    struct stat file;
    struct statfs system;
    const int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && seals & F_SEAL_SHRINK && fstat(fd, &file) == 0 &&
           (uint64_t)file.st_size >= size && (uint64_t)file.st_blocks >= size / BLOCK &&
           fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

void *tw_memory_map(int fd, size_t size, int protection, int flags)
{
    if (!is_shared_memory(fd, size)) {
        errno = EPROTO;
        return NULL;
    }
    return map(fd, size, protection, flags);
}
