/* The watcher: one thread that acts for all of a process's links while their owners are elsewhere.
 *
 * It sleeps until a descriptor or an alarm of one of its clients needs it, and then calls that
 * client under the client's lock. It starts with the first client, ends a second after the last
 * has left, and takes no signals. A forked child starts its own. */
#ifndef TW_TRANSPORT_EVENTS_WATCHER_H
#define TW_TRANSPORT_EVENTS_WATCHER_H

#include <pthread.h>
#include <sys/epoll.h>

#include "base/base.h"

typedef struct tw_watched tw_watched;

typedef struct tw_watched_calls {
    /* The tag is 0 for an alarm. A call may come late, for a descriptor that the client has
     * forgotten or even for the client that had its place, so it is only a reason to look. */
    void (*on_event)(tw_watched *client, uint32_t tag);
    /* In a forked child, which is to let go of all that it shares. It is then no client. */
    void (*on_fork)(tw_watched *client);
    /* When the process exits, without the client's lock. It may wait. */
    void (*on_exit)(tw_watched *client);
} tw_watched_calls;

/* A client sets the first two, and zeroes the rest. */
struct tw_watched {
    const tw_watched_calls *calls;
    pthread_mutex_t lock;
    uint32_t place; /* among the clients, from 1 */
    uint64_t due;
    tw_watched *next_due, *next_rung;
};

/* Call these without the lock. The first sets errno if it fails. Once the second has returned, no
 * call is running or will come. It is fine for one that is no client. */
bool tw_watcher_join(tw_watched *client);
void tw_watcher_leave(tw_watched *client);

/* `flags` are epoll's, beyond EPOLLIN. A descriptor must be forgotten before it is closed. */
bool tw_watcher_watch(const tw_watched *client, int fd, uint32_t flags, uint32_t tag);
void tw_watcher_forget(int fd);

/* Watches once more a descriptor that was given EPOLLONESHOT. */
void tw_watcher_renew(const tw_watched *client, int fd, uint32_t tag);

/* Asks for a call by this time of tw_now. A client has one alarm, which keeps the earliest time, so
 * on each it must ask again for whatever is not yet due. */
void tw_watcher_alarm(tw_watched *client, uint64_t when);

#endif
