#include "router/peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_LOG_LINE = 400,
    MAX_ENDPOINT = 256,
};

void tw_outlets_log(tw_outlets *all, tw_severity severity, const char *format, ...)
{
    char line[MAX_LOG_LINE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *c = line; *c; c++) { /* it may quote a frame */
        if (*c < ' ' || *c > '~')
            *c = '?';
    }
    all->io->log(all->host, severity, line);
}

void tw_outlets_drop(tw_outlets *all, tw_span frame, const char *reason)
{
    all->counters.dropped++;
    tw_outlets_log(all, TW_SEVERITY_ERROR, "dropped a frame of %zu bytes: %s", frame.size, reason);
    tw_release_slots(&all->senders, frame);
}

tw_outlet *tw_outlets_add(tw_outlets *all, tw_target target)
{
    tw_outlet *outlet = malloc(sizeof *outlet);
    if (outlet) {
        *outlet = (tw_outlet){.target = target, .next = all->first};
        all->first = outlet;
    }
    return outlet;
}

static TW_COLD tw_outlet *connect_to(tw_outlets *all, tw_span endpoint, tw_error *error)
{
    if (endpoint.size >= MAX_ENDPOINT || memchr(endpoint.data, '\0', endpoint.size)) {
        tw_error_set(error, TW_ERR_MALFORMED, 0, "its route is not an endpoint");
        return NULL;
    }
    char name[MAX_ENDPOINT] = {0};
    memcpy(name, endpoint.data, endpoint.size);
    tw_target target = {all->io->connect(all->host, name, error), tw_is_local_endpoint(name)};
    if (!target.socket)
        return NULL;

    tw_outlet *outlet = tw_outlets_add(all, target);
    tw_named *entry = outlet ? tw_names_add(&all->by_endpoint, endpoint) : NULL;
    if (!entry) {
        tw_error_set(error, TW_ERR_MEMORY, 0, "no memory for another peer");
        return NULL;
    }
    entry->pointer = outlet;
    return outlet;
}

tw_outlet *tw_outlets_reach(tw_outlets *all, tw_span endpoint, tw_error *error)
{
    if (!endpoint.data) {
        tw_error_set(error, TW_ERR_MALFORMED, 0, "it names no tokenizer worker");
        return NULL;
    }
    const tw_named *entry = tw_names_find(&all->by_endpoint, endpoint);
    return entry ? entry->pointer : connect_to(all, endpoint, error);
}

/* False if the peer is not connected. Otherwise the frame is gone, one way or the other. */
static bool transmit(tw_outlets *all, const tw_outlet *outlet, tw_span frame)
{
    tw_error error;
    tw_error_clear(&error);
    tw_delivery delivery = all->io->send(all->host, outlet->target.socket, frame, &error);
    if (delivery == TW_DELIVERED) {
        all->counters.sent++;
        all->counters.sent_bytes += frame.size;
    } else if (delivery == TW_UNDELIVERABLE) {
        tw_outlets_drop(all, frame, error.message);
    }
    return delivery != TW_NO_PEER;
}

static void hold(tw_outlets *all, tw_outlet *outlet, tw_span frame)
{
    if (outlet->held_size + sizeof(tw_held_frame) + frame.size > all->limits.max_frame &&
        outlet->first_held) {
        tw_outlets_drop(all, frame, "its peer is not connected, and too much waits for it already");
        return;
    }
    tw_held_frame *held = malloc(sizeof *held + frame.size);
    if (!held) {
        tw_outlets_drop(all, frame, "no memory to hold it until its peer connects");
        return;
    }
    *held = (tw_held_frame){.size = frame.size};
    memcpy(held->data, frame.data, frame.size);
    *(outlet->first_held ? &outlet->last_held->next : &outlet->first_held) = held;
    outlet->last_held = held;
    outlet->held_size += sizeof *held + frame.size;
    all->held++;
}

static bool deliver(tw_outlets *all, tw_outlet *outlet, tw_span frame, bool may_hold)
{
    tw_error error;
    tw_error_clear(&error);
    if (all->io->from_native && !all->io->from_native(all->host, frame, &frame, &error)) {
        tw_outlets_drop(all, frame, error.message);
        return true;
    }
    if (!outlet->first_held && transmit(all, outlet, frame))
        return true;
    if (may_hold)
        hold(all, outlet, frame);
    return may_hold;
}

static bool deliver_inlined(tw_outlets *all, tw_outlet *outlet, tw_span frame, bool may_hold)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(all->limits.max_frame, &error);
    bool done = true;
    if (tw_inline_slots(&all->senders, frame, &w))
        done = deliver(all, outlet, (tw_span){w.start, tw_writer_size(&w)}, may_hold);
    else
        tw_outlets_drop(all, frame, error.message);
    free(w.start);
    return done;
}

static bool send_frame(tw_outlets *all, tw_outlet *outlet, tw_span frame, bool may_hold)
{
    bool claims_slots = outlet->target.local && !all->io->from_native;
    if (!claims_slots && tw_has_pooled(frame))
        return deliver_inlined(all, outlet, frame, may_hold);
    return deliver(all, outlet, frame, may_hold);
}

void tw_outlet_send(tw_outlets *all, tw_outlet *outlet, tw_span frame)
{
    send_frame(all, outlet, frame, true);
}

bool tw_outlet_offer(tw_outlets *all, tw_outlet *outlet, tw_span frame)
{
    return send_frame(all, outlet, frame, false);
}

tw_held_frame *tw_outlet_take_held(tw_outlets *all, tw_outlet *outlet)
{
    tw_held_frame *held = outlet->first_held;
    if (held) {
        outlet->first_held = held->next;
        outlet->held_size -= sizeof *held + held->size;
        all->held--;
    }
    return held;
}

void tw_outlets_retry(tw_outlets *all)
{
    for (tw_outlet *outlet = all->first; outlet && all->held > 0; outlet = outlet->next) {
        for (const tw_held_frame *held; (held = outlet->first_held);) {
            if (!transmit(all, outlet, (tw_span){held->data, held->size}))
                break;
            free(tw_outlet_take_held(all, outlet));
        }
    }
}

void tw_outlets_give_up(tw_outlets *all)
{
    for (tw_outlet *outlet = all->first; outlet; outlet = outlet->next) {
        size_t count = 0;
        for (tw_held_frame *held; (held = tw_outlet_take_held(all, outlet)); count++) {
            tw_release_slots(&all->senders, (tw_span){held->data, held->size});
            free(held);
        }
        all->counters.dropped += count;
        if (count > 0)
            tw_outlets_log(all, TW_SEVERITY_ERROR,
                           "dropped %zu frame%s whose peer is not connected", count,
                           count == 1 ? "" : "s");
    }
}

void tw_outlets_reset(tw_outlets *all)
{
    tw_outlets_give_up(all);
    for (tw_outlet *outlet; (outlet = all->first);) {
        all->first = outlet->next;
        free(outlet);
    }
    tw_names_reset(&all->by_endpoint);
    tw_senders_reset(&all->senders);
}
