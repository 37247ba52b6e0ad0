#include "cli/route_host.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/settings.h"
#include "schema/schema.h"
#include "transport/link/link.h"
#include "transport/zmq/socket.h"

tw_socket *route_host_socket(const route_host *host, tw_pattern pattern, bool binds,
                             const char *address, tw_error *error)
{
    const tw_link_options options = {pattern, host->context, .keeps_track = true,
                                     .passes_slots_on = true};
    tw_socket *link = tw_link_open(&options, error);
    if (link && link->transport->attach(link, binds, address, error))
        return link;
    tw_socket_close(link);
    return NULL;
}

static tw_socket *connect_worker(tw_host *base, const char *endpoint, tw_error *error)
{
    return route_host_socket((route_host *)base, TW_PUSH, false, endpoint, error);
}

static void disconnect_worker(tw_host *base, tw_socket *socket)
{
    (void)base;
    tw_socket_close(socket);
}

static bool to_native(tw_host *base, tw_span frame, tw_span *native, tw_error *error)
{
    route_host *host = (route_host *)base;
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

static bool from_native(tw_host *base, tw_span native, tw_span *frame, tw_error *error)
{
    route_host *host = (route_host *)base;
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

static void write_log(tw_host *base, tw_severity severity, const char *message)
{
    static const char *const prefixes[] = {
        [TW_SEVERITY_INFO] = "",
        [TW_SEVERITY_WARNING] = "warning: ",
        [TW_SEVERITY_ERROR] = "error: ",
    };
    (void)base;
    (void)fprintf(stderr, "tokenwire route: %s%s\n", prefixes[severity], message);
}

bool route_host_open(route_host *host, const tw_schema *schema, unsigned timeout, tw_error *error)
{
    *host = (route_host){.schema = schema};
    if (error->status != TW_OK || !tw_read_format(&host->format, error))
        return false;
    host->base = (tw_host){
        .connect = connect_worker,
        .disconnect = disconnect_worker,
        .to_native = to_native,
        .from_native = host->format == TW_FORMAT_NATIVE ? NULL : from_native,
        .log = write_log,
        .now = tw_now,
        .sleep = tw_sleep,
        .limits = schema->limits,
        .patience = (uint64_t)timeout * 1000 * TW_MS,
    };
    host->context = tw_zmq_share_context(error);
    return host->context != NULL;
}

void route_host_close(route_host *host)
{
    if (host->context)
        tw_zmq_unshare_context();
    tw_free((void *)host->translation.data);
    tw_free(host->outgoing);
}
