/* The sockets of tap and replay, which pass frames on as bytes and so need no channel. */
#ifndef TW_CLI_ENDPOINT_H
#define TW_CLI_ENDPOINT_H

#include <signal.h>

#include "transport/transport.h"

#define ENDPOINT_HELP                                                                              \
    "An endpoint is connected to, or with @ before it, bound.\n"                                   \
    "TOKENWIRE_CURVE protects those on TCP; see tokenwire keygen --help.\n"

enum {
    DEFAULT_TIMEOUT = 10, /* seconds */
    LONGEST_TIMEOUT = 24 * 60 * 60,
    SLICE_MS = 100, /* the longest that a signal can go unnoticed */
};

/* The seconds of --timeout, which may be NULL. */
unsigned timeout_argument(const char *text);

/* After catch_signals, SIGINT or SIGTERM sets it, and a second signal ends the program at once. */
extern volatile sig_atomic_t is_stopping;
void catch_signals(void);

/* Opens a TW_PULL socket, or a TW_PUSH socket that keeps track of its frames. It is plain
 * ZeroMQ, so its peers put all their bytes in their frames. NULL on an error. */
tw_socket *open_endpoint(void *context, tw_pattern pattern, bool binds, const char *address,
                         tw_error *error);

/* Where tap and replay send, at the pace of the reader. */
typedef struct sink {
    const char *address;
    tw_socket *socket;
    uint64_t patience; /* nanoseconds */
    uint64_t sent, lost;
    uint64_t progressed; /* when the reader last read something */
    uint64_t waited;     /* when a send last had to wait for it */
    size_t unread;
} sink;

/* `argument` has an @ before it to bind. Close the sink after an error too. */
bool sink_open(sink *s, void *context, const char *argument, unsigned timeout, tw_error *error);

/* Waits for room while the reader reads, or for ever if it is to wait `until_stopped` and the
 * program is not stopping. A frame that fails counts as lost. */
bool sink_send(sink *s, const tw_frame *frame, bool until_stopped, tw_error *error);

/* Waits while the reader reads, and closes. It says what was lost, and is then false. */
bool sink_close(sink *s);

#endif
