#include "transport/zmq/curve.h"

#include "transport/transport.h"
#include "transport/zmq/keys.h"
#include "transport/zmq/libzmq.h"
#include "transport/zmq/zap.h"

static bool check_option(bool was_set, tw_error *error)
{
    return was_set ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "TOKENWIRE_CURVE: libzmq refuses an option: %s",
                   tw_zmq.strerror(errno));
}

static bool set_key(void *socket, int option, const char *key)
{
    return tw_zmq.setsockopt(socket, option, key, TW_KEY_TEXT_SIZE) == 0;
}

static bool make_server(const char *folder, void *context, void *socket, tw_error *error)
{
    tw_key_pair own;
    /* Unless it enforces its domain, a server whose ZAP handler has gone admits every client. */
    return tw_read_key_pair(folder, TW_SERVER_SECRET, &own, error) &&
           tw_check_allowed(folder, error) &&
           check_option(tw_zap_ensure_domain(socket) &&
                            tw_zmq_set(socket, ZMQ_ZAP_ENFORCE_DOMAIN, 1) &&
                            set_key(socket, ZMQ_CURVE_SECRETKEY, own.secret_key) &&
                            tw_zmq_set(socket, ZMQ_CURVE_SERVER, 1),
                        error) &&
           tw_zap_start(context, folder, (tw_zap_judge){0}, error);
}

static bool make_client(const char *folder, void *socket, tw_error *error)
{
    tw_key_pair own, server;
    return tw_read_key_pair(folder, TW_CLIENT_SECRET, &own, error) &&
           tw_read_public_key(folder, TW_SERVER_PUBLIC, &server, error) &&
           check_option(set_key(socket, ZMQ_CURVE_PUBLICKEY, own.public_key) &&
                            set_key(socket, ZMQ_CURVE_SECRETKEY, own.secret_key) &&
                            set_key(socket, ZMQ_CURVE_SERVERKEY, server.public_key),
                        error);
}

bool tw_secure_with(const char *folder, void *context, void *socket, bool binds,
                    const char *endpoint, tw_error *error)
{
    if (!tw_has_scheme(endpoint, "tcp://"))
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "TOKENWIRE_CURVE protects tcp://, and not %s",
                       endpoint);
    return binds ? make_server(folder, context, socket, error) : make_client(folder, socket, error);
}

bool tw_secure(void *context, void *socket, bool binds, const char *endpoint, tw_key_use *keys,
               tw_error *error)
{
    char folder[PATH_MAX];
    *keys = TW_KEYS_NONE;
    if (!tw_find_key_folder(folder, error) || !*folder)
        return error->status == TW_OK;
    *keys = TW_KEYS_ELSEWHERE;
    if (tw_has_scheme(endpoint, "ipc://") || tw_has_scheme(endpoint, "inproc://"))
        return check_option(tw_zmq_set(socket, ZMQ_CURVE_SERVER, 0), error); /* an earlier one's */
    *keys = TW_KEYS_IN_USE;
    return tw_secure_with(folder, context, socket, binds, endpoint, error);
}
