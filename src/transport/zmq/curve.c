#include "transport/zmq/curve.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <zmq.h>

#include "base/error.h"
#include "transport/zmq/keys.h"
#include "transport/zmq/zap.h"

/* Without it, a server whose gate has gone admits every client. libzmq 4.3 always has it, but
 * declares it only with its drafts. */
#ifndef ZMQ_ZAP_ENFORCE_DOMAIN
#define ZMQ_ZAP_ENFORCE_DOMAIN 93
#endif

static bool set(void *socket, int option, const void *value, size_t size, tw_error *error)
{
    return zmq_setsockopt(socket, option, value, size) == 0 ||
           TW_FAIL(error, TW_ERR_SYSTEM, 0, "TOKENWIRE_CURVE: libzmq refuses option %d: %s", option,
                   zmq_strerror(zmq_errno()));
}

static bool set_flag(void *socket, int option, int value, tw_error *error)
{
    return set(socket, option, &value, sizeof value, error);
}

static bool set_key(void *socket, int option, const char *key, tw_error *error)
{
    return set(socket, option, key, TW_KEY_TEXT_SIZE, error);
}

static bool make_server(void *context, void *socket, const char *folder, tw_error *error)
{
    tw_key_pair own;
    return tw_read_key_pair(folder, TW_SERVER_SECRET, &own, error) &&
           tw_check_allowed(folder, error) && tw_open_gate(context, folder, error) &&
           set(socket, ZMQ_ZAP_DOMAIN, TW_ZAP_DOMAIN, strlen(TW_ZAP_DOMAIN), error) &&
           set_flag(socket, ZMQ_ZAP_ENFORCE_DOMAIN, 1, error) &&
           set_key(socket, ZMQ_CURVE_SECRETKEY, own.secret_key, error) &&
           set_flag(socket, ZMQ_CURVE_SERVER, 1, error);
}

static bool make_client(void *socket, const char *folder, tw_error *error)
{
    tw_key_pair own, server;
    return tw_read_key_pair(folder, TW_CLIENT_SECRET, &own, error) &&
           tw_read_public_key(folder, TW_SERVER_PUBLIC, &server, error) &&
           set_key(socket, ZMQ_CURVE_PUBLICKEY, own.public_key, error) &&
           set_key(socket, ZMQ_CURVE_SECRETKEY, own.secret_key, error) &&
           set_key(socket, ZMQ_CURVE_SERVERKEY, server.public_key, error);
}

static bool has_scheme(const char *endpoint, const char *scheme)
{
    return strncmp(endpoint, scheme, strlen(scheme)) == 0;
}

bool tw_secure(void *context, void *socket, bool binds, const char *endpoint, tw_error *error)
{
    const char *setting = getenv("TOKENWIRE_CURVE");
    if (!setting)
        return true;
    if (!zmq_has("curve"))
        return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "TOKENWIRE_CURVE: this libzmq has no CURVE");
    char folder[PATH_MAX];
    if (!realpath(setting, folder))
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0,
                       "TOKENWIRE_CURVE must name a key folder, not \"%s\": %s", setting,
                       zmq_strerror(errno));
    if (has_scheme(endpoint, "ipc://") || has_scheme(endpoint, "inproc://"))
        return set_flag(socket, ZMQ_CURVE_SERVER, 0, error); /* undoes an earlier endpoint's */
    if (!has_scheme(endpoint, "tcp://"))
        return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "TOKENWIRE_CURVE protects tcp://, and not %s",
                       endpoint);
    return binds ? make_server(context, socket, folder, error) : make_client(socket, folder, error);
}
