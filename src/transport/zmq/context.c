#include "transport/zmq/context.h"

#include <pthread.h>

#include "base/descriptors.h"
#include "transport/zmq/libzmq.h"

enum {
    MAX_SOCKETS = 16384,
    LEAST_DESCRIPTORS = 12,
};

bool tw_zmq_check_descriptors(tw_error *error)
{
    return tw_has_descriptors(LEAST_DESCRIPTORS) ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot open a socket: %s", strerror(errno));
}

static void *start(tw_error *error)
{
    if (!tw_zmq_check_descriptors(error))
        return NULL;
    void *context = tw_zmq.ctx_new();
    if (context)
        (void)tw_zmq.ctx_set(context, ZMQ_MAX_SOCKETS, MAX_SOCKETS);
    else
        tw_error_set(error, TW_ERR_SYSTEM, 0, "cannot start ZeroMQ: %s", tw_zmq.strerror(errno));
    return context;
}

static void end(void *context)
{
    while (context && tw_zmq.ctx_term(context) != 0 && errno == EINTR)
        continue;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *shared;
static size_t users;

/* A forked child has none of its threads. */
static void forget_shared(void)
{
    (void)pthread_mutex_init(&lock, NULL);
    shared = NULL;
    users = 0;
}

static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, forget_shared);
}

void *tw_zmq_share_context(tw_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, watch_forks);
    (void)pthread_mutex_lock(&lock);
    if (!shared)
        shared = start(error);
    void *context = shared;
    users += context != NULL;
    (void)pthread_mutex_unlock(&lock);
    return context;
}

void tw_zmq_unshare_context(void)
{
    (void)pthread_mutex_lock(&lock);
    void *ended = --users == 0 ? shared : NULL;
    if (ended)
        shared = NULL;
    (void)pthread_mutex_unlock(&lock);
    end(ended);
}

bool tw_zmq_is_shared_context(const void *context)
{
    (void)pthread_mutex_lock(&lock);
    const bool is_shared = context == shared;
    (void)pthread_mutex_unlock(&lock);
    return is_shared;
}
