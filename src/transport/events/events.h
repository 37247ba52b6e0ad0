/* All that a socket can wait for, behind one descriptor.
 *
 * Events are edges: each is reported once, so no descriptor has to be drained to keep it quiet. */
#ifndef TW_TRANSPORT_EVENTS_EVENTS_H
#define TW_TRANSPORT_EVENTS_EVENTS_H

#include <sys/epoll.h>

#include "base/base.h"

typedef struct tw_events {
    int fd; /* readable when there are events to collect */
    int timer;
    bool outlasts_stops; /* a wait goes on after SIGSTOP and SIGCONT, at one more system call */
} tw_events;

/* Close them after a failure too. */
bool tw_events_open(tw_events *events);
void tw_events_close(tw_events *events);

/* The epoll events of `fd` are added to `*seen`, unless that is NULL. A descriptor that another
 * process may share stays watched after it is closed, so forget it first. */
bool tw_events_watch(const tw_events *events, int fd, uint32_t *seen);
void tw_events_forget(const tw_events *events, int fd);

/* Causes an event after this long, in place of the last one asked for. Any thread may call it. */
void tw_events_alarm(const tw_events *events, uint64_t nanoseconds);

/* Waits up to `timeout` for the first event, and collects all. False if a signal came instead. */
bool tw_events_collect(const tw_events *events, int timeout);

#endif
