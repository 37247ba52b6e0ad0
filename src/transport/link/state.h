/* A link's own state, and how it acts on events. Call these with its lock. */
#ifndef TW_TRANSPORT_LINK_STATE_H
#define TW_TRANSPORT_LINK_STATE_H

#include "transport/link/endpoint.h"
#include "transport/link/receiver.h"
#include "transport/link/sender.h"

typedef struct tw_link {
    tw_socket base;
    tw_link_end end;
    tw_sender sender;
    tw_receiver receiver;
    tw_places endpoints; /* the ipc:// ones */

    const char *failure; /* why it can no longer send or receive, or NULL */
    int stop_descriptor;
    bool sends, may_link, is_watched, is_inherited;
    bool is_crowded; /* the process is short of descriptors, or the link has its most pipes */
    unsigned since_collect; /* frames */

    uint64_t alone_since; /* a drain has had no receiver; or 0 */
    uint64_t given_up_at; /* one more than the count of messages at which a drain gave up */
} tw_link;

static inline tw_link *tw_link_of(const tw_socket *socket)
{
    return (tw_link *)socket;
}

static inline tw_link *tw_link_lock(tw_socket *socket)
{
    (void)pthread_mutex_lock(&tw_link_of(socket)->end.watched.lock);
    return tw_link_of(socket);
}

static inline void tw_link_unlock(tw_link *l)
{
    (void)pthread_mutex_unlock(&l->end.watched.lock);
}

/* Dials and accepts now, and not when the watcher would. */
void tw_link_meet_now(tw_link *l);

/* Fails if all that it connects to refuses it. */
bool tw_link_check_admission(tw_link *l, tw_error *error);

/* The watcher's call. */
void tw_link_tend(tw_link *l, uint32_t tag);

/* Waits up to `timeout` for the owner's events, without the lock, and acts on them. False if a
 * signal came instead. */
bool tw_link_collect(tw_link *l, int timeout, bool outlasts_stops);

#endif
