#include "transport/link/address.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "shm/memory.h"

enum {
    VERSION = 1, /* of all that the ends exchange. Ends of different versions do not meet */
    FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC,
};

static const char *path_of(const char *endpoint)
{
    return endpoint + strlen("ipc://");
}

/* An abstract endpoint has no file. It is judged as one that only this user may use. */
static bool look_up(const char *endpoint, struct stat *file)
{
    *file = (struct stat){.st_mode = S_IFSOCK | S_IWUSR, .st_uid = geteuid()};
    return (*path_of(endpoint) == '@' || stat(path_of(endpoint), file) == 0) &&
           S_ISSOCK(file->st_mode);
}

/* Calls bind or connect on a new socket. */
static int open_at(const char *endpoint, tw_service service, bool binds, struct stat *file)
{
    if (!look_up(endpoint, file))
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char *name = address.sun_path + 1;
    const size_t room = sizeof address.sun_path - 1;
    const int length =
        *path_of(endpoint) == '@'
            ? snprintf(name, room, "tokenwire.%d.%d%s", VERSION, service, path_of(endpoint))
            : snprintf(name, room, "tokenwire.%d.%d.%jx.%jx.%jx.%lx", VERSION, service,
                       (uintmax_t)file->st_dev, (uintmax_t)file->st_ino,
                       (uintmax_t)file->st_mtim.tv_sec, (unsigned long)file->st_mtim.tv_nsec);
    const struct sockaddr *any = (struct sockaddr *)&address;
    const socklen_t size =
        (socklen_t)offsetof(struct sockaddr_un, sun_path) + 1 + (socklen_t)length;
    int fd = (size_t)length < room ? socket(AF_UNIX, SOCK_SEQPACKET | FLAGS, 0) : -1;
    if (fd >= 0 && (binds ? bind(fd, any, size) : connect(fd, any, size)) != 0)
        tw_close(&fd);
    return fd;
}

static bool identify(int fd, struct ucred *peer)
{
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0;
}

int tw_address_listen(const char *endpoint, tw_service service)
{
    struct stat file;
    int fd = open_at(endpoint, service, true, &file);
    if (fd >= 0 && listen(fd, SOMAXCONN) != 0)
        tw_close(&fd);
    return fd;
}

int tw_address_dial(const char *endpoint, tw_service service)
{
    struct stat file;
    struct ucred peer;
    int fd = open_at(endpoint, service, false, &file);
    if (fd >= 0 && !(identify(fd, &peer) &&
                     (peer.uid == file.st_uid || peer.uid == geteuid() || peer.uid == 0)))
        tw_close(&fd);
    return fd;
}

static bool may_write(const struct ucred *peer, const struct stat *file)
{
    const mode_t bit = peer->uid == file->st_uid   ? S_IWUSR
                       : peer->gid == file->st_gid ? S_IWGRP
                                                   : S_IWOTH;
    return peer->uid == 0 || file->st_mode & bit;
}

int tw_address_accept(int listener, const char *endpoint)
{
    for (;;) {
        struct stat file;
        struct ucred peer;
        int fd = accept4(listener, NULL, NULL, FLAGS);
        if (fd < 0 || (look_up(endpoint, &file) && identify(fd, &peer) && may_write(&peer, &file)))
            return fd;
        tw_close(&fd);
    }
}
