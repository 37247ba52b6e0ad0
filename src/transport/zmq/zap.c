#include "transport/zmq/zap.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "base/error.h"
#include "transport/zmq/keys.h"
#include "transport/zmq/libzmq.h"

#define ZAP_ENDPOINT "inproc://zeromq.zap.01"
#define THREAD_NAME "tokenwire-zap"
#define HAS_JUDGE "judged"

/* The parts of a request, and of a reply. */
enum {
    VERSION,
    REQUEST_ID,
    DOMAIN,
    ADDRESS,
    IDENTITY,
    MECHANISM,
    CLIENT_KEY,
    REQUEST_PARTS,
};
enum {
    STATUS_CODE = 2,
    STATUS_TEXT,
    USER_ID,
    METADATA,
    REPLY_PARTS,
};

enum {
    PATIENCE_MS = 10 * 1000,
};

typedef struct handler {
    void *socket;
    tw_zap_judge judge;
    char folder[];
} handler;

/* Messages of several parts */

typedef struct exchange {
    tw_zmq_message parts[REQUEST_PARTS + 1]; /* the last takes any that are left over */
} exchange;

static void exchange_init(exchange *e)
{
    for (size_t i = 0; i < TW_COUNT(e->parts); i++)
        (void)tw_zmq.msg_init(&e->parts[i]);
}

static void exchange_reset(exchange *e)
{
    for (size_t i = 0; i < TW_COUNT(e->parts); i++)
        (void)tw_zmq.msg_close(&e->parts[i]);
}

static tw_span part(exchange *e, size_t index)
{
    return tw_zmq_bytes(&e->parts[index]);
}

static bool has(exchange *e, size_t index, const char *text)
{
    return tw_span_is(part(e, index), text);
}

static bool receive_parts(void *socket, exchange *e)
{
    for (size_t i = 0;; i += i < REQUEST_PARTS) {
        while (tw_zmq.msg_recv(&e->parts[i], socket, 0) < 0) {
            if (errno != EINTR)
                return false;
        }
        if (!tw_zmq.msg_more(&e->parts[i]))
            return true;
    }
}

static bool send_parts(void *socket, const tw_span *parts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const int flags = i + 1 < count ? ZMQ_SNDMORE : 0;
        while (tw_zmq.send(socket, parts[i].data, parts[i].size, flags) < 0) {
            if (errno != EINTR)
                return false;
        }
    }
    return true;
}

/* Answering */

static bool admits(const char *folder, exchange *request)
{
    /* Our endpoints that have no keys ask too, since they have our domain. */
    if (has(request, MECHANISM, "NULL"))
        return has(request, DOMAIN, TW_ZAP_DOMAIN);
    const tw_span key = part(request, CLIENT_KEY);
    char text[TW_KEY_TEXT_SIZE];
    return has(request, MECHANISM, "CURVE") && key.size == TW_KEY_SIZE &&
           tw_zmq.z85_encode(text, key.data, key.size) && tw_is_allowed(folder, text);
}

/* False when the context ends. */
static bool answer_next(const handler *h)
{
    exchange request;
    exchange_init(&request);
    bool is_open = receive_parts(h->socket, &request);
    if (is_open) {
        const tw_span address = part(&request, ADDRESS);
        bool admitted = admits(h->folder, &request);
        if (h->judge.admits && address.size > 0)
            admitted = h->judge.admits(h->judge.user, part(&request, DOMAIN), address, admitted);
        /* No peer sees the status text or the user of a refusal. They answer has_our_handler. */
        const tw_span reply[REPLY_PARTS] = {
            [VERSION] = tw_span_of("1.0"),
            [REQUEST_ID] = part(&request, REQUEST_ID),
            [STATUS_CODE] = tw_span_of(admitted ? "200" : "400"),
            [STATUS_TEXT] = tw_span_of(h->folder),
            [USER_ID] = tw_span_of(h->judge.admits && !admitted ? HAS_JUDGE : ""),
        };
        is_open = send_parts(h->socket, reply, REPLY_PARTS);
    }
    exchange_reset(&request);
    return is_open;
}

static void release(tw_zap_judge judge)
{
    if (judge.release)
        judge.release(judge.user);
}

/* A context that is ending waits for the socket to close, so that comes last. */
static void *run_handler(void *argument)
{
    handler *h = argument;
    void *socket = h->socket;
    while (answer_next(h))
        continue;
    release(h->judge);
    free(h);
    (void)tw_zmq.close(socket);
    return NULL;
}

/* Opening */

bool tw_zap_ensure_domain(void *socket)
{
    char domain[1]; /* which has room only for the lack of one */
    return tw_zmq.getsockopt(socket, ZMQ_ZAP_DOMAIN, domain, &(size_t){sizeof domain}) != 0 ||
           tw_zmq.setsockopt(socket, ZMQ_ZAP_DOMAIN, TW_ZAP_DOMAIN, strlen(TW_ZAP_DOMAIN)) == 0;
}

/* Takes `socket` and `judge` if it succeeds. The thread gets none of the program's signals. */
static bool start_thread(void *socket, const char *folder, tw_zap_judge judge, tw_error *error)
{
    const size_t size = strlen(folder) + 1;
    handler *h = malloc(sizeof *h + size);
    if (!h)
        return TW_NO_MEMORY(error);
    h->socket = socket;
    h->judge = judge;
    memcpy(h->folder, folder, size);

    sigset_t all, before;
    pthread_t thread;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    const int code = pthread_create(&thread, NULL, run_handler, h);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0) {
        free(h);
        return TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot start a thread: %s", tw_zmq.strerror(code));
    }
    (void)pthread_setname_np(thread, THREAD_NAME);
    (void)pthread_detach(thread);
    return true;
}

static void *open_socket(void *context, int type, int timeout)
{
    void *socket = tw_zmq.socket(context, type);
    if (socket) {
        (void)tw_zmq_set(socket, ZMQ_LINGER, 0);
        (void)tw_zmq_set(socket, ZMQ_RCVTIMEO, timeout);
    }
    return socket;
}

/* Asks the context's handler about a key that nobody has, to see who answers. */
static bool has_our_handler(void *context, const char *folder, bool needs_judge)
{
    static const uint8_t key[TW_KEY_SIZE];
    const tw_span request[REQUEST_PARTS] = {
        [VERSION] = tw_span_of("1.0"),        [REQUEST_ID] = tw_span_of("1"),
        [DOMAIN] = tw_span_of(TW_ZAP_DOMAIN), [MECHANISM] = tw_span_of("CURVE"),
        [CLIENT_KEY] = {key, sizeof key},
    };
    exchange reply;
    exchange_init(&reply);
    void *socket = open_socket(context, ZMQ_REQ, PATIENCE_MS);
    const bool is_ours = socket && tw_zmq.connect(socket, ZAP_ENDPOINT) == 0 &&
                         send_parts(socket, request, REQUEST_PARTS) &&
                         receive_parts(socket, &reply) && has(&reply, STATUS_TEXT, folder) &&
                         (!needs_judge || has(&reply, USER_ID, HAS_JUDGE));
    exchange_reset(&reply);
    (void)tw_zmq.close(socket);
    return is_ours;
}

bool tw_zap_start(void *context, const char *folder, tw_zap_judge judge, tw_error *error)
{
    void *socket = open_socket(context, ZMQ_REP, -1);
    const int code = socket && tw_zmq.bind(socket, ZAP_ENDPOINT) == 0 ? 0 : errno;
    if (code == 0 && start_thread(socket, folder, judge, error))
        return true;
    (void)tw_zmq.close(socket);
    release(judge);
    if (code != EADDRINUSE)
        return TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot check keys: %s", tw_zmq.strerror(code));
    return has_our_handler(context, folder, judge.admits != NULL) ||
           TW_FAIL(error, TW_ERR_ARGUMENT, 0,
                   "TOKENWIRE_CURVE: the ZeroMQ context has another ZAP handler; give the sockets "
                   "that use keys a context of their own");
}
