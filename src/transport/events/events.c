#include "transport/events/events.h"

#include <errno.h>
#include <poll.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "shm/memory.h"

enum {
    BATCH = 16,
};

bool tw_events_open(tw_events *events)
{
    events->fd = epoll_create1(EPOLL_CLOEXEC);
    events->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    return events->fd >= 0 && events->timer >= 0 && tw_events_watch(events, events->timer, NULL);
}

void tw_events_close(tw_events *events)
{
    tw_close(&events->fd);
    tw_close(&events->timer);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the kernel hands it back */
bool tw_events_watch(const tw_events *events, int fd, uint32_t *seen)
{
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.ptr = seen}};
    return epoll_ctl(events->fd, EPOLL_CTL_ADD, fd, &event) == 0 || errno == EEXIST;
}

void tw_events_forget(const tw_events *events, int fd)
{
    if (events->fd >= 0 && fd >= 0)
        (void)epoll_ctl(events->fd, EPOLL_CTL_DEL, fd, NULL);
}

void tw_events_alarm(const tw_events *events, uint64_t nanoseconds)
{
    const uint64_t second = 1000 * TW_MS, delay = nanoseconds | 1; /* zero would cancel it */
    const struct itimerspec once = {.it_value = {(time_t)(delay / second), (long)(delay % second)}};
    (void)timerfd_settime(events->timer, 0, &once, NULL);
}

bool tw_events_collect(const tw_events *events, int timeout)
{
    if (events->outlasts_stops && timeout != 0) {
        if (poll(&(struct pollfd){.fd = events->fd, .events = POLLIN}, 1, timeout) < 0)
            return false;
        timeout = 0;
    }
    struct epoll_event batch[BATCH];
    int count = BATCH;
    for (; count == BATCH; timeout = 0) {
        count = epoll_wait(events->fd, batch, BATCH, timeout);
        for (int i = 0; i < count; i++) {
            uint32_t *seen = batch[i].data.ptr;
            if (seen)
                *seen |= batch[i].events;
        }
    }
    return count >= 0;
}
