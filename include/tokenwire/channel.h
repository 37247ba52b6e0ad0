/* Sends and receives messages. Between a TW_PUSH and a TW_PULL on an ipc:// endpoint they go by
 * shared memory, and each is the sender's until a receive has returned it. With any other pattern,
 * endpoint or peer they go by ZeroMQ. */
#ifndef TOKENWIRE_CHANNEL_H
#define TOKENWIRE_CHANNEL_H

#include <tokenwire/message.h>

/* Only one thread may use a channel at a time. A forked child must open its own. */
typedef struct tw_channel tw_channel;

typedef enum tw_pattern {
    TW_PUSH = 1,
    TW_PULL,
    TW_DEALER,
    TW_REQ,
    TW_REP,
    TW_PUB,
    TW_SUB, /* subscribed to everything */
    TW_PAIR,
} tw_pattern;

/* Timeouts are in milliseconds, or one of these. */
enum {
    TW_FOREVER = -1,
    TW_NO_WAIT = 0,
};

/* Opens a socket that has no endpoint yet. As in SGLang, its queues have no limit. It sends:
 *
 *   pickle   by default;
 *   msgpack  if SGLANG_USE_PICKLE_IPC=0;
 *   native   if TOKENWIRE=native is set as well.
 *
 * It receives all three. `context` is a ZeroMQ context to share, which must outlive the channel, or
 * NULL for the one that tokenwire's channels share. Returns NULL on an error. */
TW_API tw_channel *tw_channel_open(const tw_schema *schema, tw_pattern pattern, void *context,
                                   tw_error *error);

/* For a TW_PUSH: waits until its one receiver holds all that was sent, or several have received it
 * all, however slowly they read. Fails with TW_ERR_INTERRUPTED; or with TW_ERR_TIMEOUT and the
 * count of the messages, once it has had no receiver for two seconds; or once with TW_ERR_SYSTEM,
 * if messages were queued when an endpoint refused the channel. An exit waits in the same way. */
TW_API bool tw_channel_flush(tw_channel *channel, tw_error *error);

/* Flushes a TW_PUSH, and drops what that leaves. Any other pattern waits for what was sent to
 * leave, and gives up when nothing has for two seconds (ZMQ_LINGER). Messages that were received
 * stay valid. NULL is fine. */
TW_API void tw_channel_close(tw_channel *channel);

/* Lets at most this many messages wait for each peer, and from each; 0 is no limit. A send to a
 * full queue then waits, up to its timeout. In shared memory that is exact, and a limit at either
 * end is enough. With ZeroMQ the operating system's buffers hold some more, and both ends need a
 * limit. Fails with TW_ERR_ARGUMENT once the channel has an endpoint. */
TW_API bool tw_channel_limit_queue(tw_channel *channel, size_t messages, tw_error *error);

/* Each can be called several times. A TW_PUSH or TW_PULL does not bind an endpoint that is in use.
 *
 * An endpoint refuses the channel if its server has the wrong pattern, keys or protocol. Once all
 * have, sends and receives fail with TW_ERR_SYSTEM and the cause.
 *
 * A socket that binds gets the ZAP domain "tokenwire". That makes libzmq refuse clients that do not
 * speak ZeroMQ, and ask the context's ZAP handler, if any, about others.
 *
 * If TOKENWIRE_CURVE is set, it names a key folder, and a tcp:// endpoint is encrypted and
 * authenticated or the call fails. To bind one starts a thread that checks clients' keys until the
 * context ends. It is the context's ZAP handler: the context can have no other, and its other
 * sockets that ask for one admit the same clients and no more. */
TW_API bool tw_channel_bind(tw_channel *channel, const char *endpoint, tw_error *error);
TW_API bool tw_channel_connect(tw_channel *channel, const char *endpoint, tw_error *error);

/* The format that it sends. Setting it overrides the environment. */
TW_API tw_format tw_channel_format(const tw_channel *channel);
TW_API void tw_channel_set_format(tw_channel *channel, tw_format format);

/* With SGLANG_LOG_PICKLE_IPC_OBJECTS=1, `log` gets a line for each pickle that the channel sends or
 * receives: its message, field, class and size. The line lasts for the call. */
typedef void tw_log_fn(void *user, const char *line);
TW_API void tw_channel_set_log(tw_channel *channel, tw_log_fn *log, void *user);

/* Sends a message, which stays the caller's. One that came in the channel's format goes as it is.
 * Fails with TW_ERR_TIMEOUT if no queue can take it in time, or with TW_ERR_INTERRUPTED; it has
 * then not been sent. Success means queued, not delivered. */
TW_API bool tw_channel_send(tw_channel *channel, tw_message *message, int timeout, tw_error *error);

/* Returns the next message, for the caller to free, or NULL. TW_ERR_TIMEOUT means that none came in
 * time. A frame that cannot be decoded is consumed and its error returned; the channel goes on. */
TW_API tw_message *tw_channel_recv(tw_channel *channel, int timeout, tw_error *error);

/* For poll or epoll. The descriptor becomes readable when something may have changed, not while
 * messages wait. So before each wait, receive with TW_NO_WAIT until TW_ERR_TIMEOUT. The channel
 * owns it. */
TW_API int tw_channel_fd(const tw_channel *channel);

/* The ZeroMQ socket, for zmq_poll and zmq_setsockopt. The channel owns it. zmq_poll sees only what
 * ZeroMQ carries, so from this call on it carries everything: make it before the first receive.
 * NULL if the socket cannot be opened. */
TW_API void *tw_channel_socket(const tw_channel *channel);

#endif
