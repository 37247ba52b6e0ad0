/* What a router asks of the program that it runs in. */
#ifndef TW_ROUTER_HOST_H
#define TW_ROUTER_HOST_H

#include "transport/transport.h"

typedef enum tw_severity {
    TW_SEVERITY_INFO,
    TW_SEVERITY_WARNING,
    TW_SEVERITY_ERROR,
} tw_severity;

/* A host makes this the first member of its own state. */
typedef struct tw_host tw_host;
struct tw_host {
    /* Opens a socket to a worker. It must take no frame while the worker is absent. */
    tw_socket *(*connect)(tw_host *host, const char *endpoint, tw_error *error);
    void (*disconnect)(tw_host *host, tw_socket *socket);
    /* Turns a stock or a pickle frame into a native one, valid until the next call. */
    bool (*to_native)(tw_host *host, tw_span frame, tw_span *native, tw_error *error);
    /* The reverse, for peers that do not read native frames. NULL if they do. */
    bool (*from_native)(tw_host *host, tw_span native, tw_span *frame, tw_error *error);
    void (*log)(tw_host *host, tw_severity severity, const char *line);
    uint64_t (*now)(void); /* tw_now and tw_sleep, but for tests */
    void (*sleep)(uint64_t nanoseconds);

    tw_limits limits;
    uint64_t patience; /* nanoseconds, with a peer that is absent or has stopped reading */
};

#endif
