#include "base/descriptors.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

void tw_close(int *fd)
{
    const int code = errno;
    if (*fd >= 0)
        (void)close(*fd);
    *fd = -1;
    errno = code;
}

bool tw_is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

size_t tw_descriptor_limit(void)
{
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}

bool tw_has_descriptors(size_t count)
{
    int fds[32];
    size_t opened = 0;
    while (opened < count && opened < TW_COUNT(fds) && (fds[opened] = eventfd(0, EFD_CLOEXEC)) >= 0)
        opened++;
    for (size_t i = 0; i < opened; i++)
        tw_close(&fds[i]);
    return opened == count;
}
