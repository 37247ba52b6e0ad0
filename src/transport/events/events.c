#include "transport/events/events.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/descriptors.h"

bool tw_events_open(tw_events *events)
{
    events->fd = epoll_create1(EPOLL_CLOEXEC);
    events->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return events->fd >= 0 && events->bell >= 0 && tw_events_watch(events, events->bell, 0, 0);
}

void tw_events_close(tw_events *events)
{
    tw_close(&events->fd);
    tw_close(&events->bell);
}

bool tw_events_watch(const tw_events *events, int fd, uint32_t flags, uint32_t tag)
{
    struct epoll_event event = {EPOLLIN | EPOLLET | flags, {.u64 = tag}};
    return epoll_ctl(events->fd, EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST;
}

void tw_events_forget(const tw_events *events, int fd)
{
    if (events->fd >= 0 && fd >= 0)
        (void)epoll_ctl(events->fd, EPOLL_CTL_DEL, fd, NULL);
}

void tw_events_ring(const tw_events *events)
{
    (void)eventfd_write(events->bell, 1);
}

int tw_events_collect(const tw_events *events, int timeout, bool outlasts_stops,
                      uint32_t tags[TW_EVENT_BATCH])
{
    if (outlasts_stops && timeout != 0) {
        if (poll(&(struct pollfd){.fd = events->fd, .events = POLLIN}, 1, timeout) < 0)
            return -1;
        timeout = 0;
    }
    struct epoll_event batch[TW_EVENT_BATCH];
    const int count = epoll_wait(events->fd, batch, TW_EVENT_BATCH, timeout);
    for (int i = 0; i < count; i++)
        tags[i] = (uint32_t)batch[i].data.u64;
    return count;
}
