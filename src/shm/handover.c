#include "shm/handover.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/descriptors.h"

typedef union control {
    struct cmsghdr head;
    char room[CMSG_SPACE(sizeof(int))];
} control;

static struct msghdr message_of(struct iovec *note, control *c)
{
    return (struct msghdr){.msg_iov = note,
                           .msg_iovlen = 1,
                           .msg_control = c,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
}

bool tw_hand_over(int socket, const void *note, size_t size, int fd)
{
    control c = {0};
    const struct msghdr message = message_of(&(struct iovec){(void *)note, size}, &c);
    c.head.cmsg_len = message.msg_controllen;
    c.head.cmsg_level = SOL_SOCKET;
    c.head.cmsg_type = SCM_RIGHTS;
    memcpy(c.room + CMSG_LEN(0), &fd, sizeof fd);
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

/* A peer that closes with something unread leaves an error, which comes once, before its notes. */
static ssize_t peek(int socket, struct msghdr *message)
{
    const int flags = MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC | MSG_TRUNC;
    const ssize_t size = recvmsg(socket, message, flags);
    return size < 0 && errno == ECONNRESET ? recvmsg(socket, message, flags) : size;
}

tw_handed tw_take_over(int socket, void *note, size_t size, int *fd)
{
    control c = {0};
    struct msghdr message = message_of(&(struct iovec){note, size}, &c);
    const ssize_t got = peek(socket, &message);
    if (got < 0)
        return errno == EAGAIN ? TW_HANDED_NOTHING : TW_HANDED_WRONG;
    if (message.msg_controllen == 0 || c.head.cmsg_type != SCM_RIGHTS ||
        c.head.cmsg_len < CMSG_LEN(sizeof *fd))
        return message.msg_flags & MSG_CTRUNC ? TW_HANDED_LATER : TW_HANDED_WRONG;
    memcpy(fd, c.room + CMSG_LEN(0), sizeof *fd);
    if ((size_t)got == size)
        return TW_HANDED;
    tw_close(fd);
    return TW_HANDED_WRONG;
}

void tw_finish_taking(int socket)
{
    while (recv(socket, NULL, 0, MSG_DONTWAIT) < 0 && errno == ECONNRESET)
        continue;
}

/* The spare */

static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;
static int spare = -1;

void tw_open_spare(void)
{
    (void)pthread_mutex_lock(&spare_lock);
    if (spare < 0)
        spare = eventfd(0, EFD_CLOEXEC);
    (void)pthread_mutex_unlock(&spare_lock);
}

void tw_close_spare(void)
{
    (void)pthread_mutex_lock(&spare_lock);
    tw_close(&spare);
    (void)pthread_mutex_unlock(&spare_lock);
}

size_t tw_begin_shortage(bool may_lift)
{
    (void)pthread_mutex_lock(&spare_lock);
    tw_close(&spare);
    struct rlimit limit;
    const bool is_lifted =
        may_lift && getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0;
    return is_lifted ? limit.rlim_cur : SIZE_MAX;
}

void tw_end_shortage(size_t limit)
{
    spare = eventfd(0, EFD_CLOEXEC);
    struct rlimit now;
    if (limit != SIZE_MAX && getrlimit(RLIMIT_NOFILE, &now) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, now.rlim_max});
    (void)pthread_mutex_unlock(&spare_lock);
}
