#include "cli/route_host.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/settings.h"

typedef struct open_channel {
    struct open_channel *next;
    tw_channel *channel;
} open_channel;

void *route_host_socket(route_host *host, tw_pattern pattern, bool binds, const char *endpoint,
                        tw_error *error)
{
    tw_channel *channel = tw_channel_open(host->schema, pattern, host->context, error);
    bool ok = (binds ? tw_channel_bind : tw_channel_connect)(channel, endpoint, error);
    open_channel *entry = ok ? malloc(sizeof *entry) : NULL;
    if (!entry) {
        tw_error_set(error, TW_ERR_MEMORY, 0,
                     "no memory for a socket"); /* if for no other reason */
        tw_channel_close(channel);
        return NULL;
    }
    *entry = (open_channel){host->channels, channel};
    host->channels = entry;
    return tw_channel_socket(channel);
}

static void *connect_socket(void *context, const char *endpoint, tw_error *error)
{
    return route_host_socket(context, TW_PUSH, false, endpoint, error);
}

static bool receive_frame(void *context, void *socket, tw_span *frame)
{
    route_host *host = context;
    if (zmq_msg_recv(&host->received, socket, ZMQ_DONTWAIT) < 0)
        return false;
    *frame = (tw_span){zmq_msg_data(&host->received), zmq_msg_size(&host->received)};
    return true;
}

static bool wait_for_frame(void *context, void *const *sockets, size_t count, int milliseconds)
{
    (void)context;
    zmq_pollitem_t items[TW_FLOW_COUNT];
    for (size_t i = 0; i < count; i++)
        items[i] = (zmq_pollitem_t){.socket = sockets[i], .events = ZMQ_POLLIN};
    return zmq_poll(items, (int)count, milliseconds) >= 0;
}

static tw_delivery send_frame(void *context, void *socket, tw_span frame, tw_error *error)
{
    (void)context;
    while (zmq_send(socket, frame.data, frame.size, ZMQ_DONTWAIT) < 0) {
        if (errno == EAGAIN)
            return TW_NO_PEER;
        if (errno != EINTR) {
            tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot send: %s", zmq_strerror(errno));
            return TW_UNDELIVERABLE;
        }
    }
    return TW_DELIVERED;
}

static bool to_native(void *context, tw_span frame, tw_span *native, tw_error *error)
{
    route_host *host = context;
    tw_free((void *)host->translation.data);
    tw_message *message = tw_decode(host->schema, frame.data, frame.size, error);
    if (message && !tw_message_type(message))
        tw_error_set(error, TW_ERR_TYPE, 0, "it does not hold a message of the schema");
    host->translation.data = tw_encode(message, TW_FORMAT_NATIVE, &host->translation.size, error);
    host->original = message && tw_message_format(message) == host->format ? frame : (tw_span){0};
    tw_message_free(message);
    if (host->translation.data)
        *native = host->translation;
    return host->translation.data != NULL;
}

static bool from_native(void *context, tw_span native, tw_span *frame, tw_error *error)
{
    route_host *host = context;
    if (native.data == host->translation.data && host->original.data) {
        *frame = host->original;
        return true;
    }
    size_t size;
    tw_free(host->outgoing);
    tw_message *message = tw_decode(host->schema, native.data, native.size, error);
    host->outgoing = tw_encode(message, host->format, &size, error);
    tw_message_free(message);
    if (host->outgoing)
        *frame = (tw_span){host->outgoing, size};
    return host->outgoing != NULL;
}

static uint64_t read_clock(void *context)
{
    (void)context;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * 1000 * 1000 + (uint64_t)now.tv_nsec;
}

static void write_log(void *context, tw_severity severity, const char *message)
{
    static const char *const prefixes[] = {
        [TW_SEVERITY_INFO] = "",
        [TW_SEVERITY_WARNING] = "warning: ",
        [TW_SEVERITY_ERROR] = "error: ",
    };
    (void)context;
    (void)fprintf(stderr, "tokenwire route: %s%s\n", prefixes[severity], message);
}

bool route_host_open(route_host *host, const tw_schema *schema, tw_error *error)
{
    *host = (route_host){.schema = schema, .format = TW_FORMAT_PICKLE};
    (void)zmq_msg_init(&host->received);
    if (error->status != TW_OK || !tw_read_format(&host->format, error))
        return false;
    host->io = (tw_router_io){
        .receive = receive_frame,
        .wait = wait_for_frame,
        .send = send_frame,
        .connect = connect_socket,
        .to_native = to_native,
        .from_native = host->format == TW_FORMAT_NATIVE ? NULL : from_native,
        .now = read_clock,
        .log = write_log,
    };
    host->context = zmq_ctx_new();
    return host->context ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot start ZeroMQ: %s", zmq_strerror(errno));
}

void route_host_close(route_host *host)
{
    (void)zmq_msg_close(&host->received);
    for (open_channel *entry; (entry = host->channels);) {
        host->channels = entry->next;
        tw_channel_close(entry->channel);
        free(entry);
    }
    while (host->context && zmq_ctx_term(host->context) != 0 && errno == EINTR)
        continue;
    tw_free((void *)host->translation.data);
    tw_free(host->outgoing);
}
