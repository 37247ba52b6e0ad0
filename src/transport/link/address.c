#include "transport/link/address.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "transport/transport.h"

enum {
    VERSION = 2, /* of all that the ends exchange. Ends of different versions meet by ZeroMQ */
    FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC,
    PATH_ROOM = sizeof((struct sockaddr_un){0}.sun_path),
};

static const char *path_of(const char *endpoint)
{
    return endpoint + strlen("ipc://");
}

bool tw_address_is_local(const char *endpoint)
{
    if (!tw_has_scheme(endpoint, "ipc://"))
        return false;
    const char *path = path_of(endpoint);
    return *path != '*' && path[*path == '@'] != '\0' && strlen(path) < PATH_ROOM;
}

/* Calls bind or connect on a new socket. A name that starts with '@' is abstract, as in ZeroMQ. */
static int open_at(const char *name, int type, bool binds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const size_t length = strlen(name);
    if (length >= PATH_ROOM) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(address.sun_path, name, length);
    if (*name == '@')
        address.sun_path[0] = '\0';
    const struct sockaddr *any = (struct sockaddr *)&address;
    const socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    int fd = socket(AF_UNIX, type | FLAGS, 0);
    if (fd >= 0 && (binds ? bind(fd, any, size) : connect(fd, any, size)) != 0)
        tw_close(&fd);
    return fd;
}

/* The endpoint itself */

int tw_address_probe(const char *endpoint)
{
    return open_at(path_of(endpoint), SOCK_STREAM, false);
}

int tw_address_bind(const char *endpoint)
{
    const char *path = path_of(endpoint);
    const int fd = open_at(path, SOCK_STREAM, true);
    if (fd >= 0 || errno != EADDRINUSE || *path == '@')
        return fd;
    int probe = tw_address_probe(endpoint);
    const bool is_left_over = probe < 0 && errno == ECONNREFUSED;
    if (probe >= 0 || errno == EAGAIN || errno == EPROTOTYPE)
        errno = EADDRINUSE;
    tw_close(&probe);
    return is_left_over && unlink(path) == 0 ? open_at(path, SOCK_STREAM, true) : -1;
}

/* The link's address */

/* An abstract endpoint has no file. It is judged as one that only this user may use. */
static bool look_up(const char *endpoint, struct stat *file)
{
    *file = (struct stat){.st_mode = S_IFSOCK | S_IWUSR, .st_uid = geteuid()};
    errno = ENOENT;
    return (*path_of(endpoint) == '@' || stat(path_of(endpoint), file) == 0) &&
           S_ISSOCK(file->st_mode);
}

uint64_t tw_address_binding(const char *endpoint)
{
    struct stat file;
    (void)look_up(endpoint, &file);
    return file.st_ino << 32 ^ (uint64_t)file.st_mtim.tv_nsec;
}

static int open_link_at(const char *endpoint, tw_service service, bool binds,
                        const struct stat *file)
{
    char name[2 * PATH_ROOM];
    if (*path_of(endpoint) == '@')
        (void)snprintf(name, sizeof name, "@tokenwire.%d.%d%s", VERSION, service,
                       path_of(endpoint));
    else
        (void)snprintf(name, sizeof name, "@tokenwire.%d.%d.%jx.%jx.%jx.%lx", VERSION, service,
                       (uintmax_t)file->st_dev, (uintmax_t)file->st_ino,
                       (uintmax_t)file->st_mtim.tv_sec, (unsigned long)file->st_mtim.tv_nsec);
    return open_at(name, SOCK_SEQPACKET, binds);
}

static bool identify(int fd, struct ucred *peer)
{
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0;
}

static bool may_write(const struct ucred *peer, const struct stat *file)
{
    const mode_t bit = peer->uid == file->st_uid   ? S_IWUSR
                       : peer->gid == file->st_gid ? S_IWGRP
                                                   : S_IWOTH;
    return peer->uid == 0 || file->st_mode & bit;
}

int tw_address_listen(const char *endpoint, tw_service service)
{
    struct stat file;
    int fd = look_up(endpoint, &file) ? open_link_at(endpoint, service, true, &file) : -1;
    if (fd >= 0 && listen(fd, SOMAXCONN) != 0)
        tw_close(&fd);
    return fd;
}

/* A sender writes frames before it is admitted, so it does not dial where it would not be. That
 * is also the case at an abstract endpoint of root's. */
int tw_address_dial(const char *endpoint, tw_service service)
{
    struct stat file;
    struct ucred peer;
    const struct ucred own = {.uid = geteuid(), .gid = getegid()};
    if (!look_up(endpoint, &file))
        return -1;
    errno = EACCES;
    int fd = may_write(&own, &file) ? open_link_at(endpoint, service, false, &file) : -1;
    if (fd >= 0 && !(identify(fd, &peer) && (peer.uid == file.st_uid || peer.uid == own.uid ||
                                             (peer.uid == 0 && *path_of(endpoint) != '@')))) {
        tw_close(&fd);
        errno = EACCES;
    }
    return fd;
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
