#include "transport/events/watcher.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/places.h"
#include "shm/handover.h"
#include "transport/events/events.h"

enum {
    /* A program that opens one channel after another does not start a thread for each. */
    STAY_MS = 1000,
};

/* Locks are taken in this order, with a client's between the last two. */
static pthread_mutex_t exit_lock = PTHREAD_MUTEX_INITIALIZER;    /* while held, no client leaves */
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER; /* also held during each call */
static pthread_mutex_t alarms_lock = PTHREAD_MUTEX_INITIALIZER;

static int epoll = -1, timer = -1; /* open while the thread runs */
static tw_places clients;
static uint64_t stays_until;

static tw_watched *first_due; /* those that have an alarm, in no order */
static uint64_t timer_due;    /* or 0 */

/* Alarms */

static void set_timer(uint64_t when)
{
    const uint64_t second = 1000 * TW_MS;
    if (timer_due && timer_due <= when)
        return;
    timer_due = when;
    const struct itimerspec once = {.it_value = {(time_t)(when / second), (long)(when % second)}};
    (void)timerfd_settime(timer, TFD_TIMER_ABSTIME, &once, NULL);
}

void tw_watcher_alarm(tw_watched *client, uint64_t when)
{
    when |= 1; /* 0 stands for none */
    (void)pthread_mutex_lock(&alarms_lock);
    if (!client->due) {
        client->next_due = first_due;
        first_due = client;
    }
    if (!client->due || when < client->due) {
        client->due = when;
        set_timer(when);
    }
    (void)pthread_mutex_unlock(&alarms_lock);
}

/* Returns those whose alarm is due, as a list, and sets the timer for the others. */
static tw_watched *take_due_alarms(void)
{
    const uint64_t now = tw_now();
    uint64_t next = clients.count == 0 ? stays_until : UINT64_MAX;
    tw_watched *rung = NULL;
    (void)pthread_mutex_lock(&alarms_lock);
    for (tw_watched **place = &first_due, *client; (client = *place);) {
        if (client->due > now) {
            next = client->due < next ? client->due : next;
            place = &client->next_due;
        } else {
            *place = client->next_due;
            client->due = 0;
            client->next_rung = rung;
            rung = client;
        }
    }
    timer_due = 0;
    if (next != UINT64_MAX)
        set_timer(next);
    (void)pthread_mutex_unlock(&alarms_lock);
    return rung;
}

static void cancel_alarm(tw_watched *client)
{
    (void)pthread_mutex_lock(&alarms_lock);
    for (tw_watched **place = &first_due; client->due; place = &(*place)->next_due) {
        if (*place == client) {
            *place = client->next_due;
            client->due = 0;
            break;
        }
    }
    if (clients.count == 0)
        set_timer(stays_until);
    (void)pthread_mutex_unlock(&alarms_lock);
}

/* The thread */

static void call(tw_watched *client, uint32_t tag)
{
    (void)pthread_mutex_lock(&client->lock);
    client->calls->on_event(client, tag);
    (void)pthread_mutex_unlock(&client->lock);
}

/* The event has its client's place in the upper half, or 0 there if it is the timer's. */
static void dispatch(uint64_t event)
{
    const uint32_t place = (uint32_t)(event >> 32);
    tw_watched *client = place ? tw_places_get(&clients, place - 1) : take_due_alarms();
    for (; client; client = place ? NULL : client->next_rung)
        call(client, (uint32_t)event);
}

static void close_down(void)
{
    tw_close(&epoll);
    tw_close(&timer);
    tw_close_spare();
    tw_places_reset(&clients);
    first_due = NULL;
    timer_due = 0;
}

static void *run(void *unused)
{
    (void)pthread_setname_np(pthread_self(), "tokenwire");
    (void)pthread_mutex_lock(&clients_lock);
    while (clients.count > 0 || tw_now() < stays_until) {
        struct epoll_event batch[TW_EVENT_BATCH];
        (void)pthread_mutex_unlock(&clients_lock);
        const int count = epoll_wait(epoll, batch, TW_EVENT_BATCH, -1);
        (void)pthread_mutex_lock(&clients_lock);
        for (int i = 0; i < count; i++)
            dispatch(batch[i].data.u64);
    }
    close_down();
    (void)pthread_mutex_unlock(&clients_lock);
    return unused;
}

static bool start_thread(void)
{
    sigset_t all, before;
    pthread_t thread;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&thread, NULL, run, NULL);
    const bool has_started = errno == 0;
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started && pthread_detach(thread) == 0;
}

static bool start(void)
{
    epoll = epoll_create1(EPOLL_CLOEXEC);
    timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    tw_open_spare();
    if (epoll >= 0 && timer >= 0 && tw_watcher_watch(&(tw_watched){0}, timer, EPOLLET, 0) &&
        start_thread())
        return true;
    close_down();
    return false;
}

/* Forks and exits */

static void each_lock(int (*action)(pthread_mutex_t *))
{
    for (size_t i = 0; i < clients.size; i++) {
        tw_watched *client = tw_places_get(&clients, i);
        if (client)
            (void)action(&client->lock);
    }
}

/* So that the child finds no client half changed. */
static void before_fork(void)
{
    (void)pthread_mutex_lock(&clients_lock);
    each_lock(pthread_mutex_lock);
}

static void in_parent(void)
{
    each_lock(pthread_mutex_unlock);
    (void)pthread_mutex_unlock(&clients_lock);
}

static void in_child(void)
{
    tw_close(&epoll); /* first, since to forget a descriptor would change the parent's set */
    each_lock(pthread_mutex_unlock);
    for (size_t i = 0; i < clients.size; i++) {
        tw_watched *client = tw_places_get(&clients, i);
        if (client) {
            client->place = 0;
            client->calls->on_fork(client);
        }
    }
    close_down();
    (void)pthread_mutex_init(&exit_lock, NULL);
    (void)pthread_mutex_unlock(&clients_lock);
}

static void at_exit(void)
{
    (void)pthread_mutex_lock(&exit_lock);
    (void)pthread_mutex_lock(&clients_lock);
    for (size_t i = 0; i < clients.size; i++) {
        tw_watched *client = tw_places_get(&clients, i);
        (void)pthread_mutex_unlock(&clients_lock); /* the client may need the thread */
        if (client)
            client->calls->on_exit(client);
        (void)pthread_mutex_lock(&clients_lock);
    }
    (void)pthread_mutex_unlock(&clients_lock);
    (void)pthread_mutex_unlock(&exit_lock);
}

static void add_handlers(void)
{
    (void)pthread_atfork(before_fork, in_parent, in_child);
    (void)atexit(at_exit);
}

/* Clients */

bool tw_watcher_join(tw_watched *client)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, add_handlers);
    (void)pthread_mutex_lock(&clients_lock);
    size_t index;
    const bool has_place = tw_places_add(&clients, client, &index);
    if (has_place && (epoll >= 0 || start()))
        client->place = (uint32_t)index + 1;
    (void)pthread_mutex_unlock(&clients_lock);
    return client->place != 0;
}

void tw_watcher_leave(tw_watched *client)
{
    if (!client->place)
        return;
    (void)pthread_mutex_lock(&exit_lock);
    (void)pthread_mutex_lock(&clients_lock);
    tw_places_remove(&clients, client->place - 1);
    client->place = 0;
    stays_until = tw_now() + STAY_MS * TW_MS;
    cancel_alarm(client);
    (void)pthread_mutex_unlock(&clients_lock);
    (void)pthread_mutex_unlock(&exit_lock);
}

static bool control(int action, const tw_watched *client, int fd, uint32_t flags, uint32_t tag)
{
    struct epoll_event event = {EPOLLIN | flags, {.u64 = (uint64_t)client->place << 32 | tag}};
    return epoll_ctl(epoll, action, fd, &event) == 0;
}

bool tw_watcher_watch(const tw_watched *client, int fd, uint32_t flags, uint32_t tag)
{
    return control(EPOLL_CTL_ADD, client, fd, flags, tag) || errno == EEXIST;
}

void tw_watcher_renew(const tw_watched *client, int fd, uint32_t tag)
{
    (void)control(EPOLL_CTL_MOD, client, fd, EPOLLONESHOT, tag);
}

void tw_watcher_forget(int fd)
{
    if (epoll >= 0 && fd >= 0)
        (void)epoll_ctl(epoll, EPOLL_CTL_DEL, fd, NULL);
}
