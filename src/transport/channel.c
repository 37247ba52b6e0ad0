#include <tokenwire/channel.h>

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <zmq.h>

#include "base/settings.h"
#include "message/message.h"
#include "message/validate.h"
#include "shm/pooled.h"
#include "transport/audit.h"
#include "transport/zmq/curve.h"

enum {
    LINGER_MS = 2000,
};

struct tw_channel {
    const tw_schema *schema;
    void *socket;
    void *context;
    bool owns_context, has_endpoint;
    tw_pattern pattern;
    int fd;
    tw_format format;
    bool logs_pickles;
    tw_log_fn *log;
    void *log_user;
};

/* Records why the last call of libzmq failed. */
static bool refused(tw_error *error, const char *action, const char *object)
{
    int code = zmq_errno();
    tw_status status = code == EAGAIN  ? TW_ERR_TIMEOUT
                       : code == EINTR ? TW_ERR_INTERRUPTED
                                       : TW_ERR_SYSTEM;
    return TW_FAIL(error, status, 0, "cannot %s %s: %s", action, object,
                   code == EAGAIN ? "timed out" : zmq_strerror(code));
}

static bool set_option(const tw_channel *channel, int option, int value)
{
    return zmq_setsockopt(channel->socket, option, &value, sizeof value) == 0;
}

/* Opening */

static bool open_socket(tw_channel *channel, tw_pattern pattern, void *context, tw_error *error)
{
    static const int types[] = {
        [TW_PUSH] = ZMQ_PUSH, [TW_PULL] = ZMQ_PULL, [TW_DEALER] = ZMQ_DEALER, [TW_REQ] = ZMQ_REQ,
        [TW_REP] = ZMQ_REP,   [TW_PUB] = ZMQ_PUB,   [TW_SUB] = ZMQ_SUB,       [TW_PAIR] = ZMQ_PAIR,
    };
    if (pattern < TW_PUSH || pattern > TW_PAIR)
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "%d is not a tw_pattern", (int)pattern);
    channel->pattern = pattern;
    channel->context = context ? context : zmq_ctx_new();
    channel->owns_context = channel->context != context;
    channel->socket = channel->context ? zmq_socket(channel->context, types[pattern]) : NULL;

    size_t fd_size = sizeof channel->fd;
    return (channel->socket && set_option(channel, ZMQ_SNDHWM, 0) &&
            set_option(channel, ZMQ_RCVHWM, 0) && set_option(channel, ZMQ_LINGER, LINGER_MS) &&
            (pattern != TW_SUB || zmq_setsockopt(channel->socket, ZMQ_SUBSCRIBE, "", 0) == 0) &&
            zmq_getsockopt(channel->socket, ZMQ_FD, &channel->fd, &fd_size) == 0) ||
           refused(error, "open", "a socket");
}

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
        tw_read_setting("SGLANG_LOG_PICKLE_IPC_OBJECTS", &logs, error) &&
        open_socket(channel, pattern, context, error)) {
        channel->logs_pickles = logs.number;
        return channel;
    }
    tw_channel_close(channel);
    return NULL;
}

void tw_channel_close(tw_channel *channel)
{
    if (!channel)
        return;
    if (channel->socket)
        (void)zmq_close(channel->socket);
    while (channel->owns_context && zmq_ctx_term(channel->context) != 0 && zmq_errno() == EINTR)
        continue;
    free(channel);
}

bool tw_channel_limit_queue(tw_channel *channel, size_t messages, tw_error *error)
{
    if (error->status != TW_OK)
        return false;
    if (messages > INT_MAX)
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "a queue's limit is at most %d", INT_MAX);
    if (channel->has_endpoint)
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "limit a queue before binding or connecting");
    /* A publisher would drop what a full queue cannot take. */
    return (set_option(channel, ZMQ_SNDHWM, (int)messages) &&
            set_option(channel, ZMQ_RCVHWM, (int)messages) &&
            (channel->pattern != TW_PUB || set_option(channel, ZMQ_XPUB_NODROP, 1))) ||
           refused(error, "limit", "a queue");
}

static bool attach(tw_channel *channel, bool binds, const char *endpoint, tw_error *error)
{
    if (error->status != TW_OK ||
        !tw_secure(channel->context, channel->socket, binds, endpoint, error))
        return false;
    const bool is_ipv6 = strchr(endpoint, '['); /* SGLang's way to tell */
    if ((is_ipv6 && !set_option(channel, ZMQ_IPV6, 1)) ||
        (binds ? zmq_bind : zmq_connect)(channel->socket, endpoint) != 0)
        return refused(error, binds ? "bind" : "connect to", endpoint);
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
    return channel->fd;
}

void *tw_channel_socket(const tw_channel *channel)
{
    return channel->socket;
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

static bool send_frame(tw_channel *channel, tw_span frame, int timeout, tw_error *error)
{
    return (set_option(channel, ZMQ_SNDTIMEO, timeout < 0 ? -1 : timeout) &&
            zmq_send(channel->socket, frame.data, frame.size, 0) >= 0) ||
           refused(error, "send", "a message");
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

    bool sent = frame.data && send_frame(channel, frame, timeout, error);
    if (sent && is_audited(channel))
        audit_sent(channel, message->schema, frame);
    free(encoded);
    return sent;
}

/* Receiving */

static void free_part(void *part)
{
    (void)zmq_msg_close(part);
    free(part);
}

static bool receive_frame(tw_channel *channel, zmq_msg_t *part, int timeout, tw_error *error)
{
    if (!set_option(channel, ZMQ_RCVTIMEO, timeout < 0 ? -1 : timeout) ||
        zmq_msg_recv(part, channel->socket, 0) < 0)
        return refused(error, "receive", "a message");
    if (!zmq_msg_more(part))
        return true;
    /* The other parts have arrived with the first, and must not pass for messages. */
    while (zmq_msg_more(part) &&
           (zmq_msg_recv(part, channel->socket, ZMQ_DONTWAIT) >= 0 || zmq_errno() == EINTR))
        continue;
    return TW_FAIL(error, TW_ERR_MALFORMED, 0, "a message is one frame, and this has several");
}

/* Takes `part` in any case. The message reads it in place. */
static tw_message *decode_part(const tw_schema *schema, zmq_msg_t *part, tw_error *error)
{
    const tw_span frame = {zmq_msg_data(part), zmq_msg_size(part)};
    if (error->status == TW_OK && tw_has_pooled(frame)) {
        tw_writer whole = tw_writer_on_heap(schema->limits.max_frame, error);
        tw_inline_pooled(frame, &whole);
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
    /* On the heap, since a small frame lies inside its zmq_msg_t. */
    zmq_msg_t *part = malloc(sizeof *part);
    if (!part) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    (void)zmq_msg_init(part);
    (void)receive_frame(channel, part, timeout, error);
    tw_message *message = decode_part(channel->schema, part, error);
    if (message && is_audited(channel))
        tw_audit(message, "received", channel->log, channel->log_user);
    return message;
}
