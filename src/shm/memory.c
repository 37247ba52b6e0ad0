#include "shm/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

size_t tw_descriptor_limit(void)
{
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

void tw_close(int *fd)
{
    const int code = errno;
    if (*fd >= 0)
        (void)close(*fd);
    *fd = -1;
    errno = code;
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
    struct rlimit limit; /* to outgrow one would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        errno = EFBIG;
        return -1;
    }
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && (fchmod(fd, S_IRUSR) != 0 || !allocate(fd, size) ||
                    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0))
        tw_close(&fd);
    return fd;
}

void *tw_memory_map(int fd, size_t size, int flags)
{
    struct stat file;
    struct statfs system; /* a file of huge pages can be sealed too, but may lack its pages */
    const int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &file) != 0 ||
        (uint64_t)file.st_size < size || fstatfs(fd, &system) != 0 ||
        system.f_type != TMPFS_MAGIC) {
        errno = EPROTO;
        return NULL;
    }
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}
