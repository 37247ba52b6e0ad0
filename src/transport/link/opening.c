/* Opening a link, giving it endpoints, and closing it. */
#include <errno.h>
#include <stdlib.h>

#include "base/settings.h"
#include "shm/memory.h"
#include "transport/link/address.h"
#include "transport/link/link.h"
#include "transport/link/pipe_reader.h"
#include "transport/link/state.h"
#include "transport/zmq/socket.h"

enum {
    FIRST_PIPE_DESCRIPTORS = 3, /* that the end that dials needs while it makes a pipe */
};

/* Closing */

/* The listeners go first, so that a peer which is hung up on does not dial this end again. */
static void let_go_of_peers(tw_link *l)
{
    tw_link_end *end = &l->end;
    for (size_t i = 0; i < end->pipes.size; i++) {
        tw_pipe *pipe = tw_places_get(&end->pipes, i);
        if (pipe)
            pipe->dial = NULL;
    }
    for (size_t i = 0; i < l->endpoints.count; i++)
        tw_endpoint_close(l->endpoints.items[i], l->is_inherited);
    tw_places_reset(&l->endpoints);
    for (size_t i = 0; i < end->pipes.size; i++) {
        tw_pipe *pipe = tw_places_get(&end->pipes, i);
        if (pipe && !l->is_inherited && !l->sends)
            tw_pipe_hang_up(pipe);
        if (pipe && !l->is_inherited && l->sends && pipe->ring.state)
            pipe->ring.state->flags &= ~(unsigned)TW_PIPE_MEASURED;
        if (pipe)
            tw_end_remove_pipe(end, pipe);
    }
    tw_places_reset(&end->pipes);
    TAILQ_INIT(&l->receiver.resting);
    l->sender.holder = NULL;
    l->sender.receivers = 0;
    l->sender.is_shared = l->sender.has_plain = false;
    tw_queue_close_slots(&l->sender.queue);
    tw_queue_close_slots(&l->sender.lost);
    tw_watcher_forget(l->stop_descriptor);
    l->stop_descriptor = -1;
}

static void close_link(tw_socket *socket)
{
    tw_link *l = tw_link_lock(socket);
    tw_socket *zmq = l->end.zmq;
    let_go_of_peers(l);
    if (zmq && !l->end.is_withdrawn)
        tw_watcher_forget(tw_zmq_descriptor(zmq));
    l->end.zmq = NULL;
    l->failure = "it is closed";
    tw_link_unlock(l);
    tw_watcher_leave(&l->end.watched);

    tw_events_close(&l->end.events);
    tw_queue_reset(&l->sender.queue);
    tw_queue_reset(&l->sender.lost);
    free((void *)l->sender.parts.data);
    free((void *)l->receiver.packed.data);
    if (zmq) {
        tw_frame_release(&l->receiver.next);
        if (tw_zmq_unsent(zmq) > 0)
            tw_zmq_set_linger(zmq, 0);
    }
    tw_socket_close(zmq);
    (void)pthread_mutex_destroy(&l->end.watched.lock);
    free(l);
}

/* The watcher's calls */

static tw_link *link_of_client(tw_watched *client)
{
    return (tw_link *)(void *)((char *)client - offsetof(tw_link, end.watched));
}

static void on_event(tw_watched *client, uint32_t tag)
{
    tw_link_tend(link_of_client(client), tag);
}

/* Or a peer would not see the hang-up when the parent dies. The ZeroMQ socket is the parent's. */
static void on_fork(tw_watched *client)
{
    tw_link *l = link_of_client(client);
    l->is_inherited = true;
    l->failure = "it belongs to the process that opened it, and this is a forked child";
    tw_events_close(&l->end.events);
    let_go_of_peers(l);
    l->end.zmq = NULL;
}

static void on_exit_of_process(tw_watched *client)
{
    tw_link *l = link_of_client(client);
    if (l->end.options.drains_at_exit)
        (void)tw_link_drain(&l->base, true, &(tw_error){0});
}

/* Opening */

static tw_socket *fail_to_open(tw_link *l, tw_error *error)
{
    tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot open a channel: %s", strerror(errno));
    close_link(&l->base);
    return NULL;
}

tw_socket *tw_link_open(const tw_link_options *options, tw_error *error)
{
    static const tw_watched_calls calls = {on_event, on_fork, on_exit_of_process};
    tw_setting setting, keys;
    if (error->status != TW_OK || !tw_read_setting("TOKENWIRE_LINK", &setting, error) ||
        !tw_read_setting("TOKENWIRE_CURVE", &keys, error))
        return NULL;
    tw_link *l = malloc(sizeof *l);
    if (!l) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    const bool sends = options->pattern == TW_PUSH;
    *l = (tw_link){
        .base = {&tw_link_transport},
        .end = {.watched = {.calls = &calls, .lock = PTHREAD_MUTEX_INITIALIZER},
                .options = *options,
                .has_key_folder = keys.is_set},
        .sender = {.end = &l->end},
        .stop_descriptor = -1,
        .sends = sends,
        .may_link = setting.number && (!sends || tw_memory_is_allowed()),
    };
    TAILQ_INIT(&l->end.awake);
    tw_receiver_init(&l->receiver, &l->end);
    return tw_events_open(&l->end.events) && tw_watcher_join(&l->end.watched)
               ? &l->base
               : fail_to_open(l, error);
}

tw_socket *tw_link_over(tw_socket *zmq, const tw_link_options *options, tw_error *error)
{
    tw_socket *socket = tw_link_open(options, error);
    if (!socket) {
        tw_socket_close(zmq);
        return NULL;
    }
    tw_link *l = tw_link_lock(socket);
    l->end.zmq = zmq;
    l->end.is_withdrawn = true;
    l->may_link = false;
    const bool is_watched = tw_end_watch_zmq(&l->end, error);
    tw_link_unlock(l);
    return is_watched ? socket : fail_to_open(l, error);
}

tw_socket *tw_link_direct(int connection, size_t limit, const tw_link_options *options,
                          tw_error *error)
{
    tw_socket *socket = tw_link_open(options, error);
    if (!socket) {
        tw_close(&connection);
        return NULL;
    }
    tw_link *l = tw_link_lock(socket);
    l->end.is_direct = true;
    l->end.limit = limit;
    const bool is_added = l->sends ? tw_sender_add(&l->sender, connection, NULL, false)
                                   : tw_receiver_add(&l->receiver, connection, NULL);
    tw_link_unlock(l);
    return is_added ? socket : fail_to_open(l, error);
}

/* Endpoints */

static bool limit_queues(tw_socket *socket, size_t messages, tw_error *error)
{
    if (!tw_check_queue_limit(messages, error))
        return false;
    tw_link *l = tw_link_lock(socket);
    tw_socket *zmq = l->end.zmq;
    l->end.limit = l->sender.limit = messages;
    const bool ok = !zmq || zmq->transport->limit(zmq, messages, error);
    tw_link_unlock(l);
    return ok;
}

static bool add_endpoint(tw_link *l, bool binds, const char *name, tw_error *error)
{
    const uint32_t tag = tw_tag(TW_EVENT_ENDPOINT, l->endpoints.count);
    tw_endpoint *e = tw_endpoint_open(&l->end, binds, name, !l->may_link, tag, error);
    if (!e)
        return false;
    if (!tw_places_add(&l->endpoints, e, &(size_t){0})) {
        tw_endpoint_close(e, false);
        return TW_NO_MEMORY(error);
    }
    if (!binds)
        tw_link_meet_now(l);
    return binds || e->dial.has_pipe || tw_has_descriptors(FIRST_PIPE_DESCRIPTORS) ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot connect to %s: %s", name, strerror(errno));
}

static bool add_to_zmq(tw_link *l, bool binds, const char *name, tw_error *error)
{
    tw_link_end *end = &l->end;
    return tw_end_open_zmq(end, error) &&
           end->zmq->transport->attach(end->zmq, binds, name, error) &&
           tw_end_watch_zmq(end, error);
}

static bool attach(tw_socket *socket, bool binds, const char *name, tw_error *error)
{
    tw_link *l = tw_link_lock(socket);
    const bool is_local = tw_address_is_local(name) && (binds || l->may_link);
    const bool ok =
        !l->failure ? (is_local ? add_endpoint : add_to_zmq)(l, binds, name, error)
                    : TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot use the channel: %s", l->failure);
    if (ok && l->sends) {
        l->sender.queues_alone |= !binds && !l->end.options.keeps_track;
        if (l->end.zmq && l->endpoints.count > 0) {
            tw_end_have_watcher_send(&l->end);
            tw_sender_tend_zmq(&l->sender);
        }
    }
    l->receiver.zmq_is_awake = true;
    tw_link_unlock(l);
    return ok;
}

tw_socket *tw_link_withdraw(tw_socket *socket)
{
    tw_link *l = tw_link_lock(socket);
    tw_link_end *end = &l->end;
    tw_error error = {0};
    if (!l->is_inherited && !end->is_withdrawn && tw_end_open_zmq(end, &error)) {
        end->is_withdrawn = true;
        tw_watcher_forget(tw_zmq_descriptor(end->zmq));
        if (!l->sends) /* it takes over what senders that are gone have left */
            tw_link_meet_now(l);
        l->may_link = false;
        for (size_t i = 0; i < l->endpoints.count; i++)
            (void)tw_endpoint_withdraw(l->endpoints.items[i], &error);
        if (l->sends) {
            tw_sender_close_pipes(&l->sender);
            tw_sender_tend_zmq(&l->sender);
        } else {
            tw_receiver_hang_up(&l->receiver);
        }
    }
    tw_socket *zmq = end->zmq;
    tw_link_unlock(l);
    return zmq;
}

const tw_transport tw_link_transport = {
    .attach = attach,
    .limit = limit_queues,
    .send = tw_link_send,
    .receive = tw_link_receive,
    .release = tw_pipe_release,
    .wait = tw_link_wait,
    .check = tw_link_check,
    .close = close_link,
};
