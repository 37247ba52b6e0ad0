/* All that the owner of a socket can wait for, behind one descriptor.
 *
 * Events are edges: each is reported once, so no descriptor has to be drained to keep it quiet.
 * Each has a tag, which is the number that its descriptor was given. */
#ifndef TW_TRANSPORT_EVENTS_EVENTS_H
#define TW_TRANSPORT_EVENTS_EVENTS_H

#include <sys/epoll.h>

#include "base/base.h"

enum {
    TW_EVENT_BATCH = 32,
};

typedef struct tw_events {
    int fd; /* readable when there are events to collect */
    int bell;
} tw_events;

/* Close them after a failure too. */
bool tw_events_open(tw_events *events);
void tw_events_close(tw_events *events);

/* `flags` are epoll's, beyond EPOLLIN and EPOLLET. The watch lasts until it is forgotten, or until
 * every process has closed the descriptor. */
bool tw_events_watch(const tw_events *events, int fd, uint32_t flags, uint32_t tag);
void tw_events_forget(const tw_events *events, int fd);

/* Causes an event whose tag is 0. Any thread may call it. */
void tw_events_ring(const tw_events *events);

/* Waits up to `timeout` for events, and returns how many tags it has stored. There may be more if
 * it has filled the batch. It returns -1 if a signal's handler ran instead; and also if the process
 * was stopped and continued, unless it `outlasts_stops`, which costs one more system call. */
int tw_events_collect(const tw_events *events, int timeout, bool outlasts_stops,
                      uint32_t tags[TW_EVENT_BATCH]);

#endif
