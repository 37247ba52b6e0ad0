#include "shm/segment.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

tw_segment_name tw_segment_name_of(uint64_t token)
{
    tw_segment_name name;
    (void)snprintf(name.text, sizeof name.text, "tokenwire-%016" PRIx64, token);
    return name;
}

static struct flock lock_of(uint32_t holder)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = holder, .l_len = 1};
}

bool tw_segment_hold(int fd, uint32_t holder)
{
    struct flock lock = lock_of(holder);
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

bool tw_segment_is_alive(int fd, uint32_t holder)
{
    struct flock lock = lock_of(holder);
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}
