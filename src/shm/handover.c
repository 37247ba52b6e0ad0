#include "shm/handover.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "shm/memory.h"

typedef union control {
    struct cmsghdr head;
    char room[CMSG_SPACE(TW_MAX_HANDED * sizeof(int))];
} control;

static struct msghdr message_of(struct iovec *note, control *c, size_t count)
{
    return (struct msghdr){.msg_iov = note,
                           .msg_iovlen = 1,
                           .msg_control = c,
                           .msg_controllen = CMSG_LEN(count * sizeof(int))};
}

bool tw_hand_over(int socket, const void *note, size_t size, const int *fds, size_t count)
{
    control c = {0};
    const struct msghdr message = message_of(&(struct iovec){(void *)note, size}, &c, count);
    c.head.cmsg_len = message.msg_controllen;
    c.head.cmsg_level = SOL_SOCKET;
    c.head.cmsg_type = SCM_RIGHTS;
    memcpy(c.room + CMSG_LEN(0), fds, count * sizeof *fds);
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size;
}

/* A peer that closes with something unread leaves an error, which comes once, before its notes. */
static ssize_t peek(int socket, struct msghdr *message)
{
    const int flags = MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC | MSG_TRUNC;
    const ssize_t size = recvmsg(socket, message, flags);
    return size < 0 && errno == ECONNRESET ? recvmsg(socket, message, flags) : size;
}

/* It peeks first, since a read would destroy the descriptors for which the process has no room. */
tw_handed tw_take_over(int socket, void *note, size_t size, int *fds, size_t count)
{
    control c = {0};
    struct msghdr message = message_of(&(struct iovec){note, size}, &c, count);
    const ssize_t got = peek(socket, &message);
    if (got < 0)
        return errno == EAGAIN ? TW_HANDED_NOTHING : TW_HANDED_WRONG;

    const bool has_rights = message.msg_controllen > 0 && c.head.cmsg_type == SCM_RIGHTS;
    const size_t passed = has_rights ? (c.head.cmsg_len - CMSG_LEN(0)) / sizeof *fds : 0;
    const size_t taken = passed < count ? passed : count; /* the kernel had room for no more */
    memcpy(fds, c.room + CMSG_LEN(0), taken * sizeof *fds);
    if (taken == count && (size_t)got == size) {
        while (recv(socket, NULL, 0, MSG_DONTWAIT) < 0 && errno == ECONNRESET)
            continue;
        return TW_HANDED;
    }
    for (size_t i = 0; i < taken; i++)
        tw_close(&fds[i]);
    return taken < count && message.msg_flags & MSG_CTRUNC ? TW_HANDED_LATER : TW_HANDED_WRONG;
}

bool tw_hand_slot(int socket, const tw_slot_file *slot)
{
    return slot->fd >= 0 && tw_hand_over(socket, &slot->ref, sizeof slot->ref, &slot->fd, 1);
}

int tw_open_spare(void)
{
    return eventfd(0, EFD_CLOEXEC);
}

size_t tw_begin_shortage(int *spare)
{
    tw_close(spare);
    struct rlimit limit;
    const bool is_lifted =
        getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0;
    return is_lifted ? limit.rlim_cur : SIZE_MAX;
}

void tw_end_shortage(int *spare, size_t limit)
{
    *spare = tw_open_spare();
    struct rlimit now;
    if (limit != SIZE_MAX && getrlimit(RLIMIT_NOFILE, &now) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, now.rlim_max});
}

static tw_handed take_slot(int socket, tw_slot_file *slot)
{
    tw_slot_ref ref;
    int fd;
    const tw_handed result = tw_take_over(socket, &ref, sizeof ref, &fd, 1);
    if (result == TW_HANDED)
        (void)tw_slot_open(slot, ref, fd);
    return result;
}

tw_handed tw_take_slot(int socket, int *spare, tw_slot_file *slot)
{
    tw_handed result = take_slot(socket, slot);
    if (result != TW_HANDED_LATER)
        return result;
    const size_t limit = tw_begin_shortage(spare);
    result = take_slot(socket, slot);
    if (result == TW_HANDED)
        tw_close(&slot->fd);
    tw_end_shortage(spare, limit);
    return result;
}
