#include "transport/zmq/ledger.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "transport/zmq/libzmq.h"

enum {
    BATCH_SIZE = 8192, /* what libzmq may have between its queue and the kernel */
    HEAD_SIZE = 2,     /* the least that it adds to a frame */
};

typedef struct tw_ledger_entry {
    struct tw_ledger_entry *next;
    atomic_int owners; /* the ledger, and libzmq's thread */
    uint64_t left_at;  /* when that thread let go, unless the ledger only counts */
    tw_span bytes;
    bool only_counts;
    /* One of these three has the bytes. */
    tw_block *block;
    tw_zmq_message shared;
    uint8_t copy[];
} entry;

static size_t size_of(const entry *e)
{
    return HEAD_SIZE + e->bytes.size;
}

static void let_go(entry *e)
{
    if (atomic_fetch_sub(&e->owners, 1) == 1) {
        tw_block_release(e->block);
        (void)tw_zmq.msg_close(&e->shared);
        free(e);
    }
}

/* libzmq calls this from any thread. The sender's next frame can then have the same block. */
static void on_written(void *bytes, void *argument)
{
    (void)bytes;
    entry *e = argument;
    if (e->only_counts) {
        tw_block_release(e->block);
        e->block = NULL;
    } else {
        e->left_at = tw_now();
    }
    let_go(e);
}

static entry *new_entry(const tw_ledger *ledger, const tw_frame *frame, bool shares)
{
    const bool copies = !shares && !frame->block;
    entry *e = malloc(sizeof *e + (copies ? frame->bytes.size : 0));
    if (!e)
        return NULL;
    atomic_init(&e->owners, 2);
    e->bytes = frame->bytes;
    e->only_counts = ledger->only_counts;
    e->block = frame->block ? tw_block_hold(frame->block) : NULL;
    (void)tw_zmq.msg_init(&e->shared);
    if (shares) {
        (void)tw_zmq.msg_copy(&e->shared, (void *)frame->storage);
        e->bytes = tw_zmq_bytes(&e->shared);
    } else if (copies) {
        e->bytes.data = e->copy;
        if (frame->bytes.size > 0)
            memcpy(e->copy, frame->bytes.data, frame->bytes.size);
    }
    return e;
}

static void append(tw_ledger *ledger, entry *e)
{
    e->next = NULL;
    *(ledger->first ? &ledger->last->next : &ledger->first) = e;
    ledger->last = e;
    if (!ledger->first_queued)
        ledger->first_queued = e;
    ledger->queued_bytes += size_of(e);
    ledger->queued_frames++;
}

int tw_ledger_send(tw_ledger *ledger, void *socket, const tw_frame *frame, bool shares, int flags)
{
    entry *e = new_entry(ledger, frame, shares);
    if (!e)
        return -1;
    tw_zmq_message message;
    bool lent =
        tw_zmq.msg_init_data(&message, (void *)e->bytes.data, e->bytes.size, on_written, e) == 0;
    if (!lent || tw_zmq.msg_send(&message, socket, flags) < 0) {
        const int code = errno;
        if (lent)
            (void)tw_zmq.msg_close(&message);
        atomic_store(&e->owners, 1);
        let_go(e);
        errno = code;
        return -1;
    }
    append(ledger, e);
    return 0;
}

static bool is_let_go(const entry *e)
{
    return atomic_load(&e->owners) == 1;
}

bool tw_ledger_is_pending(const tw_ledger *ledger)
{
    const entry *e = ledger->first_queued;
    while (e && is_let_go(e))
        e = e->next;
    return e != NULL;
}

void tw_ledger_advance(tw_ledger *ledger)
{
    while (ledger->first_queued && is_let_go(ledger->first_queued)) {
        const entry *e = ledger->first_queued;
        ledger->first_queued = e->next;
        ledger->queued_bytes -= size_of(e);
        ledger->queued_frames--;
        ledger->left_frames++;
        ledger->written_bytes += size_of(e);
    }
    if (ledger->first_queued && !ledger->only_counts)
        ledger->advanced_at = tw_now();
}

/* Peers get frames by turns, so what one has not read lies among as much for each of the others. */
static size_t reach_of(tw_in_kernel in_kernel, unsigned peers)
{
    return (in_kernel.most + BATCH_SIZE) * (peers ? peers : 1);
}

size_t tw_ledger_settle(tw_ledger *ledger, tw_in_kernel in_kernel, unsigned peers)
{
    const size_t unread = ledger->queued_bytes + in_kernel.total;
    const size_t unsure = unread > 0 ? reach_of(in_kernel, peers) : 0;

    for (entry *e; (e = ledger->first) != ledger->first_queued &&
                   ledger->written_bytes - size_of(e) >= unsure;) {
        ledger->written_bytes -= size_of(e);
        ledger->first = e->next;
        let_go(e);
    }
    return unread + ledger->aside_bytes;
}

static entry *take_all(tw_ledger *ledger)
{
    entry *first = ledger->first;
    ledger->first = ledger->first_queued = NULL;
    ledger->written_bytes = ledger->queued_bytes = ledger->queued_frames = 0;
    return first;
}

static void put_aside(tw_ledger *ledger, entry *e)
{
    e->next = NULL;
    *(ledger->first_aside ? &ledger->last_aside->next : &ledger->first_aside) = e;
    ledger->last_aside = e;
    ledger->aside_bytes += size_of(e);
}

void tw_ledger_set_aside(tw_ledger *ledger)
{
    for (entry *e, *next = take_all(ledger); (e = next); put_aside(ledger, e))
        next = e->next;
}

static bool may_be_dropped(const tw_ledger *ledger, const entry *e)
{
    return is_let_go(e) && e->left_at >= ledger->advanced_at;
}

/* A frame that libzmq still has is for a peer that is there. And each peer's frames leave in order,
 * so those that the kernel had for the one that went come just before the first that was dropped.
 * If a peer that stays has an earlier one queued, its part of the kernel shows how many those can
 * be. */
void tw_ledger_set_suspects_aside(tw_ledger *ledger, tw_in_kernel in_kernel, unsigned peers)
{
    const size_t reach = ledger->written_bytes + reach_of(in_kernel, peers + 1);
    size_t distance = ledger->written_bytes; /* in bytes, to the first that was dropped */
    const entry *first_dropped = ledger->first_queued;
    for (; first_dropped && !may_be_dropped(ledger, first_dropped);
         first_dropped = first_dropped->next)
        distance += size_of(first_dropped);
    if (!first_dropped)
        return;
    for (entry *e, *next = take_all(ledger); (e = next);) {
        next = e->next;
        if (distance > 0 ? distance <= reach && is_let_go(e) : may_be_dropped(ledger, e))
            put_aside(ledger, e);
        else
            append(ledger, e);
        distance -= distance > 0 ? size_of(e) : 0;
    }
    tw_ledger_advance(ledger);
}

static entry *take_aside(tw_ledger *ledger)
{
    entry *first = ledger->first_aside;
    ledger->first_aside = NULL;
    ledger->aside_bytes = 0;
    return first;
}

void tw_ledger_restore(tw_ledger *ledger)
{
    if (!ledger->first_aside)
        return;
    tw_ledger_set_aside(ledger); /* behind the earlier ones */
    for (entry *e, *next = take_aside(ledger); (e = next); append(ledger, e))
        next = e->next;
    tw_ledger_advance(ledger);
}

void tw_ledger_write_off_aside(tw_ledger *ledger)
{
    if (ledger->first_aside) {
        ledger->last_aside->next = ledger->lost;
        ledger->lost = take_aside(ledger);
    }
}

void tw_ledger_write_off(tw_ledger *ledger)
{
    tw_ledger_set_aside(ledger);
    tw_ledger_write_off_aside(ledger);
}

void tw_ledger_report(tw_ledger *ledger, tw_undelivered_fn *lost, void *user)
{
    for (entry *e; (e = ledger->lost);) {
        ledger->lost = e->next;
        if (lost)
            lost(user, e->bytes);
        let_go(e);
    }
}
