#include "cli/endpoint.h"

#include <inttypes.h>

#include "base/clock.h"
#include "cli/command.h"
#include "transport/zmq/socket.h"

enum {
    QUEUE_LIMIT = 1000,
    DRAIN_MS = 5, /* between looks at what the reader has read */
};

volatile sig_atomic_t is_stopping;

static void stop(int number)
{
    (void)number;
    is_stopping = true;
}

unsigned timeout_argument(const char *text)
{
    return text ? number_argument("--timeout", text, LONGEST_TIMEOUT) : DEFAULT_TIMEOUT;
}

void catch_signals(void)
{
    const struct sigaction once = {.sa_handler = stop, .sa_flags = (int)SA_RESETHAND | SA_RESTART};
    (void)sigaction(SIGINT, &once, NULL);
    (void)sigaction(SIGTERM, &once, NULL);
    (void)signal(SIGPIPE, SIG_IGN); /* a closed output must not lose the frames in hand */
}

tw_socket *open_endpoint(void *context, tw_pattern pattern, bool binds, const char *address,
                         tw_error *error)
{
    tw_socket *socket = tw_zmq_open(context, pattern, pattern == TW_PUSH, error);
    if (socket && socket->transport->limit(socket, QUEUE_LIMIT, error) &&
        socket->transport->attach(socket, binds, address, error))
        return socket;
    tw_socket_close(socket);
    return NULL;
}

bool sink_open(sink *s, void *context, const char *argument, unsigned timeout, tw_error *error)
{
    const bool binds = argument[0] == '@';
    *s = (sink){.address = argument + binds, .patience = (uint64_t)timeout * 1000 * TW_MS};
    s->socket = open_endpoint(context, TW_PUSH, binds, s->address, error);
    return s->socket != NULL;
}

static void take_back(void *user, tw_span frame)
{
    (void)frame;
    sink *s = user;
    s->sent--;
    s->lost++;
}

/* Whether the reader has read anything within the sink's patience. */
static bool is_read(sink *s)
{
    const tw_backlog backlog = s->socket->transport->check(s->socket, false, take_back, s);
    if (backlog.is_unsure || backlog.bytes != s->unread)
        s->progressed = tw_now();
    s->unread = backlog.bytes;
    return tw_now() < s->progressed + s->patience;
}

bool sink_send(sink *s, const tw_frame *frame, bool until_stopped, tw_error *error)
{
    const tw_transport *transport = s->socket->transport;
    tw_status status = transport->send(s->socket, frame, TW_NO_WAIT, error);
    if (status != TW_OK)
        s->progressed = tw_now();
    while ((status == TW_ERR_TIMEOUT || status == TW_ERR_INTERRUPTED) &&
           (is_read(s) || (until_stopped && !is_stopping))) {
        status = transport->send(s->socket, frame, SLICE_MS, error);
        s->waited = tw_now();
    }
    *(status == TW_OK ? &s->sent : &s->lost) += 1;
    return status == TW_OK ||
           TW_FAIL(error, TW_ERR_TIMEOUT, 0, "cannot send to %s: no peer took the frame in time",
                   s->address);
}

bool sink_close(sink *s)
{
    if (!s->socket)
        return false;
    if (tw_now() < s->progressed + s->patience || s->lost == 0)
        s->progressed = tw_now() + SLICE_MS * TW_MS; /* so that a timeout of 0 is not for nothing */
    /* Twice, since the transport's own thread may have had a last few bytes in hand. */
    for (unsigned clear = 0; clear < 2 && (is_read(s) || s->unread == 0);) {
        clear = s->unread == 0 ? clear + 1 : 0;
        tw_sleep(DRAIN_MS * TW_MS);
    }
    (void)s->socket->transport->check(s->socket, true, take_back, s);
    tw_socket_close(s->socket);
    if (s->lost > 0)
        complain("%s has read %" PRIu64 " frames; %" PRIu64 " more may be lost", s->address,
                 s->sent, s->lost);
    return s->lost == 0;
}
