/* A key folder, which holds ZeroMQ certificates. docs/settings.md describes it. */
#ifndef TW_TRANSPORT_ZMQ_KEYS_H
#define TW_TRANSPORT_ZMQ_KEYS_H

#include <limits.h>

#include "base/base.h"

#define TW_SERVER_PUBLIC "server.key"
#define TW_SERVER_SECRET "server.key_secret"
#define TW_CLIENT_PUBLIC "client.key"
#define TW_CLIENT_SECRET "client.key_secret"
#define TW_ALLOWED "allowed"

enum {
    TW_KEY_SIZE = 32,
    TW_KEY_TEXT_SIZE = 41, /* in Z85, with a terminator */
};

typedef struct tw_key_pair {
    char public_key[TW_KEY_TEXT_SIZE], secret_key[TW_KEY_TEXT_SIZE];
} tw_key_pair;

/* The absolute path that TOKENWIRE_CURVE names, or "" if it is not set. */
bool tw_find_key_folder(char folder[PATH_MAX], tw_error *error);

bool tw_make_key_pair(tw_key_pair *keys, tw_error *error);

/* Each refuses a file that other users could change, and the second one that they could read. */
bool tw_read_public_key(const char *folder, const char *name, tw_key_pair *keys, tw_error *error);
bool tw_read_key_pair(const char *folder, const char *name, tw_key_pair *keys, tw_error *error);

/* Fails unless the allow list has a key, and nothing that is wrong. */
bool tw_check_allowed(const char *folder, tw_error *error);

/* Fails unless a program that binds with this folder would admit one that connects with it. */
bool tw_check_key_folder(const char *folder, tw_error *error);

/* Reads the list anew. A file that is wrong allows nobody, and does not hide the others. */
bool tw_is_allowed(const char *folder, const char *public_key);

#endif
