#include <tokenwire/channel.h>

#include <stdlib.h>

#include "base/settings.h"
#include "message/message.h"
#include "message/validate.h"
#include "transport/channel/audit.h"
#include "transport/link/link.h"
#include "transport/zmq/socket.h"

enum {
    LINGER_MS = 2000,
};

struct tw_channel {
    const tw_schema *schema;
    tw_socket *socket;
    bool has_endpoint, logs_pickles;
    tw_format format;
    tw_log_fn *log;
    void *log_user;
};

static bool succeeded(tw_status status, const char *action, tw_error *error)
{
    return status == TW_OK || TW_FAIL(error, status, 0, "cannot %s a message: %s", action,
                                      status == TW_ERR_TIMEOUT ? "timed out" : "interrupted");
}

static bool is_link(const tw_channel *channel)
{
    return channel->socket->transport == &tw_link_transport;
}

/* Opening */

tw_channel *tw_channel_open(const tw_schema *schema, tw_pattern pattern, void *context,
                            tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    tw_channel *channel = calloc(1, sizeof *channel);
    if (!channel) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    channel->schema = schema;
    tw_setting logs;
    if (tw_read_format(&channel->format, error) &&
        tw_read_setting("SGLANG_LOG_PICKLE_IPC_OBJECTS", &logs, error)) {
        channel->logs_pickles = logs.number;
        const tw_link_options options = {pattern, context, .linger = LINGER_MS,
                                         .drains_at_exit = true, .outlasts_stops = true};
        channel->socket = pattern == TW_PUSH || pattern == TW_PULL
                              ? tw_link_open(&options, error)
                              : tw_zmq_open(context, pattern, false, error);
    }
    if (channel->socket)
        return channel;
    tw_channel_close(channel);
    return NULL;
}

bool tw_channel_flush(tw_channel *channel, tw_error *error)
{
    if (error->status != TW_OK || !is_link(channel))
        return error->status == TW_OK;
    return succeeded(tw_link_drain(channel->socket, false, error), "flush", error);
}

void tw_channel_close(tw_channel *channel)
{
    if (!channel)
        return;
    if (channel->socket)
        (void)tw_channel_flush(channel, &(tw_error){0});
    tw_socket_close(channel->socket);
    free(channel);
}

bool tw_channel_limit_queue(tw_channel *channel, size_t messages, tw_error *error)
{
    if (error->status != TW_OK)
        return false;
    if (channel->has_endpoint)
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "limit a queue before binding or connecting");
    return channel->socket->transport->limit(channel->socket, messages, error);
}

static bool attach(tw_channel *channel, bool binds, const char *endpoint, tw_error *error)
{
    if (error->status != TW_OK ||
        !channel->socket->transport->attach(channel->socket, binds, endpoint, error))
        return false;
    channel->has_endpoint = true;
    return true;
}

bool tw_channel_bind(tw_channel *channel, const char *endpoint, tw_error *error)
{
    return attach(channel, true, endpoint, error);
}

bool tw_channel_connect(tw_channel *channel, const char *endpoint, tw_error *error)
{
    return attach(channel, false, endpoint, error);
}

tw_format tw_channel_format(const tw_channel *channel)
{
    return channel->format;
}

void tw_channel_set_format(tw_channel *channel, tw_format format)
{
    if (channel)
        channel->format = format;
}

void tw_channel_set_log(tw_channel *channel, tw_log_fn *log, void *user)
{
    if (channel) {
        channel->log = log;
        channel->log_user = user;
    }
}

int tw_channel_fd(const tw_channel *channel)
{
    if (!is_link(channel))
        return tw_zmq_descriptor(channel->socket);
    tw_link_watch(channel->socket);
    return tw_link_descriptor(channel->socket);
}

void *tw_channel_socket(const tw_channel *channel)
{
    const tw_socket *zmq = is_link(channel) ? tw_link_withdraw(channel->socket) : channel->socket;
    return zmq ? tw_zmq_handle(zmq) : NULL;
}

static bool is_audited(const tw_channel *channel)
{
    return channel->logs_pickles && channel->log;
}

/* Sending */

/* Only the frame knows which of the message's fields became pickles. */
static void audit_sent(const tw_channel *channel, const tw_schema *schema, tw_span frame)
{
    tw_message *sent = tw_decode(schema, frame.data, frame.size, &(tw_error){0});
    if (sent)
        tw_audit(sent, "sent", channel->log, channel->log_user);
    tw_message_free(sent);
}

static bool send_frame(tw_socket *socket, tw_span bytes, int timeout, tw_error *error)
{
    const tw_frame frame = {.bytes = bytes};
    return succeeded(socket->transport->send(socket, &frame, timeout, error), "send", error);
}

bool tw_channel_send(tw_channel *channel, tw_message *message, int timeout, tw_error *error)
{
    if (error->status != TW_OK)
        return false;
    tw_format format = channel->format;
    tw_span frame = message->frame;
    void *encoded = NULL;
    if (message->format != format || (format == TW_FORMAT_NATIVE && message->embedded.count > 0))
        frame.data = encoded = tw_encode(message, format, &frame.size, error);

    bool sent = frame.data && send_frame(channel->socket, frame, timeout, error);
    if (sent && is_audited(channel))
        audit_sent(channel, message->schema, frame);
    free(encoded);
    return sent;
}

/* Receiving */

static void free_part(void *part)
{
    tw_frame_release(part);
    free(part);
}

static bool receive_frame(tw_socket *socket, tw_frame *part, int timeout, tw_error *error)
{
    if (!succeeded(socket->transport->receive(socket, part, timeout, error), "receive", error))
        return false;
    if (!part->more)
        return true;
    /* The other parts have arrived with the first, and must not pass for messages. */
    for (tw_status status = TW_OK;
         part->more && (status == TW_OK || status == TW_ERR_INTERRUPTED);) {
        tw_frame_release(part);
        status = socket->transport->receive(socket, part, TW_NO_WAIT, error);
    }
    return TW_FAIL(error, TW_ERR_MALFORMED, 0, "a message is one frame, and this has several");
}

/* Takes `part` in any case. The message reads it in place. */
static tw_message *decode_part(const tw_schema *schema, tw_frame *part, tw_error *error)
{
    const tw_span frame = part->bytes;
    if (error->status == TW_OK && tw_has_pooled(frame)) {
        tw_writer whole = tw_writer_on_heap(schema->limits.max_frame, error);
        (void)tw_inline_slots(frame, part->slots, &whole);
        free_part(part);
        return tw_message_adopt(schema, &whole);
    }
    tw_message *message = tw_decode(schema, frame.data, frame.size, error);
    if (message) {
        message->own_frame = part;
        message->free_frame = free_part;
    } else {
        free_part(part);
    }
    return message;
}

tw_message *tw_channel_recv(tw_channel *channel, int timeout, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    tw_frame *part = calloc(1, sizeof *part); /* on the heap, since it must not move */
    if (!part) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    (void)receive_frame(channel->socket, part, timeout, error);
    tw_message *message = decode_part(channel->schema, part, error);
    if (message && is_audited(channel))
        tw_audit(message, "received", channel->log, channel->log_user);
    return message;
}
