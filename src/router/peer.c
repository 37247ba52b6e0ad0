#include "router/peer.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/descriptors.h"

enum {
    MAX_ENDPOINT = 256,
    MAX_PEERS = 16 * 1024,
    MAX_WORKER_SOCKETS = 256,
    DESCRIPTORS_PER_WORKER = 16, /* ZeroMQ takes up to nine, and keeps some a while after closing */
    TEND_MS = 100,
    RETRY_MS = 5,  /* the same while frames are held */
    TURN_MS = 250, /* that an absent worker keeps a socket for which others wait */
    WARN_MS =
        1000, /* before a peer's absence is logged, or given up by a router that is stopping */
    LEAST_HELD = 64 << 20, /* bytes, however small the frame limit */
};

typedef struct tw_held_frame {
    struct tw_held_frame *next;
    size_t size;
    uint8_t data[]; /* as the peer will get it */
} held_frame;

void tw_peers_drop(tw_peers *peers, const tw_peer *peer, tw_span frame, const char *reason)
{
    peers->counters.dropped[peer ? TW_CAUSE_DELIVERY : TW_CAUSE_DECODE]++;
    tw_log_line(&peers->log, TW_SEVERITY_ERROR, "dropped a frame of %zu bytes: %s", frame.size,
                reason);
    peers->dropped(peers->user, peer, frame, reason);
}

/* Peers and their sockets */

tw_peer *tw_peers_add(tw_peers *peers, tw_socket *socket, const char *name)
{
    if (peers->count == peers->capacity) {
        size_t capacity = 2 * peers->capacity + 8;
        tw_peer **all = (tw_peer **)realloc((void *)peers->all, capacity * sizeof *all);
        if (!all)
            return NULL;
        peers->all = all;
        peers->capacity = capacity;
    }
    tw_peer *peer = calloc(1, sizeof *peer + strlen(name) + 1);
    if (peer) {
        peer->socket = socket;
        peer->progressed = peers->host->now();
        memcpy(peer->name, name, strlen(name) + 1);
        peers->all[peers->count++] = peer;
    }
    return peer;
}

static bool has_spare_socket(const tw_peers *peers)
{
    return peers->worker_sockets < MAX_WORKER_SOCKETS &&
           peers->worker_sockets <= tw_descriptor_limit() / DESCRIPTORS_PER_WORKER;
}

static bool connect_worker(tw_peers *peers, tw_peer *worker, tw_error *error)
{
    worker->socket = peers->host->connect(peers->host, worker->name, error);
    worker->connected = peers->host->now();
    peers->worker_sockets += worker->socket != NULL;
    return worker->socket != NULL;
}

static void disconnect_worker(tw_peers *peers, tw_peer *worker)
{
    if (worker->is_worker && worker->socket) {
        peers->host->disconnect(peers->host, worker->socket);
        worker->socket = NULL;
        peers->worker_sockets--;
    }
}

static bool index_worker(tw_peers *peers, tw_peer *worker)
{
    tw_named *entry = tw_names_add(&peers->by_endpoint, tw_span_of(worker->name));
    if (entry)
        entry->pointer = worker;
    return entry != NULL;
}

static TW_COLD tw_peer *add_worker(tw_peers *peers, tw_span endpoint, tw_error *error)
{
    if (endpoint.size >= MAX_ENDPOINT || memchr(endpoint.data, '\0', endpoint.size))
        tw_error_set(error, TW_ERR_MALFORMED, 0, "its route is not an endpoint");
    if (peers->count >= MAX_PEERS)
        tw_error_set(error, TW_ERR_LIMIT, 0, "the router has %d workers already", MAX_PEERS);
    if (error->status != TW_OK)
        return NULL;
    char name[MAX_ENDPOINT] = {0};
    memcpy(name, endpoint.data, endpoint.size);
    tw_peer *worker = tw_peers_add(peers, NULL, name);
    if (worker) {
        worker->is_worker = true;
        if ((!has_spare_socket(peers) || connect_worker(peers, worker, error)) &&
            index_worker(peers, worker))
            return worker;
        disconnect_worker(peers, worker);
        free(peers->all[--peers->count]);
    }
    (void)TW_NO_MEMORY(error); /* if for no other reason */
    return NULL;
}

tw_peer *tw_peers_reach(tw_peers *peers, tw_span endpoint, tw_error *error)
{
    if (!endpoint.data) {
        tw_error_set(error, TW_ERR_MALFORMED, 0, "it names no worker");
        return NULL;
    }
    const tw_named *entry = tw_names_find(&peers->by_endpoint, endpoint);
    return entry ? entry->pointer : add_worker(peers, endpoint, error);
}

/* Sending */

static tw_status transmit(tw_peers *peers, tw_peer *peer, tw_span bytes, tw_error *error)
{
    tw_socket *socket = peer->socket;
    tw_frame made;
    const tw_frame *frame = peers->received;
    if (!frame || frame->bytes.data != bytes.data || frame->more) {
        made.bytes = bytes;
        made.slots = tw_has_pooled(bytes) ? tw_peers_slots(peers) : (tw_slots){0};
        made.more = false;
        made.owner = NULL;
        made.block = NULL;
        frame = &made;
    }
    tw_status status = socket ? TW_ERR_INTERRUPTED : TW_ERR_TIMEOUT;
    while (status == TW_ERR_INTERRUPTED)
        status = socket->transport->send(socket, frame, TW_NO_WAIT, error);
    if (status == TW_OK) {
        peers->counters.encoded++;
        peers->counters.encoded_bytes += bytes.size;
        peer->warned = peer->given_up = false;
    }
    return status;
}

static size_t most_held(const tw_peers *peers)
{
    const size_t max_frame = peers->host->limits.max_frame, most = TW_DEFAULT_LIMITS.max_frame;
    return max_frame < LEAST_HELD ? LEAST_HELD : max_frame < most ? max_frame : most;
}

static TW_COLD bool hold(tw_peers *peers, tw_peer *peer, tw_span frame, tw_error *error)
{
    held_frame *held = malloc(sizeof *held + frame.size);
    if (!held)
        return TW_FAIL(error, TW_ERR_MEMORY, 0, "no memory to hold it until %s connects",
                       peer->name);
    *held = (held_frame){.size = frame.size};
    memcpy(held->data, frame.data, frame.size);
    if (!peer->first_held)
        peer->progressed = peers->host->now();
    *(peer->first_held ? &peer->last_held->next : &peer->first_held) = held;
    peer->last_held = held;
    peer->held_bytes += sizeof *held + frame.size;
    if (peers->held_bytes == 0)
        peers->due = 0;
    peers->held_bytes += sizeof *held + frame.size;
    if (peers->held_bytes > most_held(peers))
        peers->due = 0;
    return true;
}

static TW_COLD bool send_inlined(tw_peers *peers, tw_peer *peer, tw_span frame, bool may_wait,
                                 tw_error *error)
{
    tw_writer w = tw_writer_on_heap(peers->host->limits.max_frame, error);
    const bool ok =
        tw_inline_slots(frame, tw_peers_slots(peers), &w) &&
        tw_peer_send(peers, peer, (tw_span){w.start, tw_writer_size(&w)}, may_wait, error);
    free(w.start);
    return ok;
}

bool tw_peer_send(tw_peers *peers, tw_peer *peer, tw_span frame, bool may_wait, tw_error *error)
{
    tw_host *host = peers->host;
    if (peer->is_closed)
        return TW_FAIL(error, TW_ERR_TIMEOUT, 0, "%s takes no frames", peer->name);
    if (host->from_native && tw_has_pooled(frame))
        return send_inlined(peers, peer, frame, may_wait, error);
    if (host->from_native && !host->from_native(host, frame, &frame, error))
        return false;
    const tw_status status =
        peer->first_held ? TW_ERR_TIMEOUT : transmit(peers, peer, frame, error);
    if (status != TW_ERR_TIMEOUT)
        return status == TW_OK;
    if (!may_wait || peer->given_up)
        return TW_FAIL(error, TW_ERR_TIMEOUT, 0, "%s is not connected", peer->name);
    /* Slots last only while the frame that brought them is in hand. */
    return tw_has_pooled(frame) ? send_inlined(peers, peer, frame, true, error)
                                : hold(peers, peer, frame, error);
}

/* Tending */

/* Stops at the first frame that the socket does not take. */
static void send_held(tw_peers *peers, tw_peer *peer, tw_error *error)
{
    for (held_frame *held; (held = peer->first_held);) {
        if (transmit(peers, peer, (tw_span){held->data, held->size}, error) != TW_OK)
            return;
        peer->first_held = held->next;
        peer->held_bytes -= sizeof *held + held->size;
        peers->held_bytes -= sizeof *held + held->size;
        free(held);
    }
}

void tw_peer_give_up(tw_peers *peers, tw_peer *peer, const char *reason)
{
    tw_error error = {0};
    send_held(peers, peer, &error);
    held_frame *next = peer->first_held;
    peers->held_bytes -= peer->held_bytes;
    peer->held_bytes = 0;
    peer->first_held = NULL;
    /* A worker that is only late should still hear what it has lost. */
    peer->given_up |= next && !peer->is_worker;
    for (held_frame *held; (held = next); free(held)) {
        next = held->next;
        tw_peers_drop(peers, peer, (tw_span){held->data, held->size},
                      error.status != TW_OK ? error.message : reason);
    }
}

static void give_up_because(tw_peers *peers, tw_peer *peer, const char *cause)
{
    char reason[2 * MAX_ENDPOINT];
    (void)snprintf(reason, sizeof reason, "%s is not connected%s", peer->name, cause);
    tw_peer_give_up(peers, peer, reason);
}

typedef struct loss {
    tw_peers *peers;
    tw_peer *peer;
} loss;

static void take_back(void *user, tw_span frame)
{
    const loss *l = user;
    char reason[2 * MAX_ENDPOINT];
    (void)snprintf(reason, sizeof reason, "%s has not read it", l->peer->name);
    l->peers->counters.encoded--;
    l->peers->counters.encoded_bytes -= frame.size;
    tw_peers_drop(l->peers, l->peer, frame, reason);
}

/* Returns whether the peer is there. */
static bool tend_peer(tw_peers *peers, tw_peer *peer, uint64_t now, bool is_stopping)
{
    const uint64_t patience = peers->host->patience, brief = WARN_MS * TW_MS;
    tw_socket *socket = peer->socket;
    tw_error error;
    tw_error_clear(&error);
    send_held(peers, peer, &error);
    if (error.status != TW_OK)
        tw_peer_give_up(peers, peer, error.message);

    const bool has_stalled = is_stopping && peer->unread_bytes && now > peer->progressed + patience;
    peer->is_closed |= has_stalled;
    tw_backlog backlog = {0};
    if (socket)
        backlog = socket->transport->check(socket, has_stalled, take_back, &(loss){peers, peer});
    if (backlog.is_unsure ||
        (backlog.connected && (backlog.bytes == 0 || backlog.bytes != peer->unread_bytes)))
        peer->progressed = now;
    peer->unread_bytes = peer->is_closed ? 0 : backlog.bytes;
    peers->unread_bytes += peer->unread_bytes;

    if (peer->first_held &&
        now > peer->progressed + (is_stopping && brief < patience ? brief : patience)) {
        peer->is_closed = is_stopping;
        give_up_because(peers, peer, "");
    } else if (peer->first_held && !peer->warned && now > peer->progressed + brief) {
        tw_log_line(&peers->log, TW_SEVERITY_WARNING, "%s is not connected; its frames wait",
                    peer->name);
        peer->warned = true;
    }
    return backlog.connected;
}

static bool wants_socket(const tw_peer *peer)
{
    return !peer->socket && peer->first_held;
}

/* In turn, so that absent workers cannot keep the sockets from one that is there. */
static void hand_out_sockets(tw_peers *peers)
{
    for (size_t i = 0, first = peers->next_turn; i < peers->count; i++) {
        tw_peer *worker = peers->all[(first + i) % peers->count];
        tw_error error;
        tw_error_clear(&error);
        if (!wants_socket(worker))
            continue;
        if (!has_spare_socket(peers))
            return;
        peers->next_turn = (first + i) % peers->count + 1;
        if (!connect_worker(peers, worker, &error))
            tw_peer_give_up(peers, worker, error.message);
    }
}

static void limit_held(tw_peers *peers)
{
    for (size_t round = 0; round < peers->count && peers->held_bytes > most_held(peers); round++) {
        tw_peer *largest = peers->all[0];
        for (size_t i = 1; i < peers->count; i++)
            largest = peers->all[i]->held_bytes > largest->held_bytes ? peers->all[i] : largest;
        give_up_because(peers, largest, ", and too much waits for it");
    }
}

static void forget_the_gone(tw_peers *peers, uint64_t now)
{
    size_t kept = 0;
    for (size_t i = 0; i < peers->count; i++) {
        tw_peer *peer = peers->all[i];
        if (!peer->is_worker || peer->first_held || peer->unread_bytes ||
            now <= peer->progressed + peers->host->patience + WARN_MS * TW_MS ||
            (peer->registered && !peer->socket)) {
            peers->all[kept++] = peer;
        } else {
            disconnect_worker(peers, peer);
            free(peer);
        }
    }
    if (kept == peers->count)
        return;
    peers->count = kept;
    tw_names_reset(&peers->by_endpoint);
    for (size_t i = 0; i < kept; i++)
        (void)(peers->all[i]->is_worker && index_worker(peers, peers->all[i]));
}

void tw_peers_tend(tw_peers *peers, uint64_t now, bool is_stopping)
{
    size_t wanted = 0;
    for (size_t i = 0; i < peers->count; i++)
        wanted += wants_socket(peers->all[i]);
    if (wanted > 0 && has_spare_socket(peers))
        wanted = 0;

    peers->unread_bytes = 0;
    for (size_t i = 0; i < peers->count; i++) {
        tw_peer *peer = peers->all[i];
        const bool is_there = tend_peer(peers, peer, now, is_stopping);
        const bool can_yield = is_there ? !peer->first_held && !peer->unread_bytes
                                        : now > peer->connected + TURN_MS * TW_MS;
        if (wanted > 0 && can_yield && peer->is_worker && peer->socket) {
            disconnect_worker(peers, peer);
            wanted--;
        }
    }
    limit_held(peers);
    forget_the_gone(peers, now);
    hand_out_sockets(peers);
    tw_log_turn(&peers->log, now);
    peers->due = now + (peers->held_bytes > 0 ? RETRY_MS : TEND_MS) * TW_MS;
}

void tw_peers_reset(tw_peers *peers)
{
    for (size_t i = 0; i < peers->count; i++) {
        for (held_frame *held, *next = peers->all[i]->first_held; (held = next); free(held))
            next = held->next;
        disconnect_worker(peers, peers->all[i]);
        free(peers->all[i]);
    }
    free((void *)peers->all);
    tw_names_reset(&peers->by_endpoint);
}
