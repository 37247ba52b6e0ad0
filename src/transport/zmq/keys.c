#include "transport/zmq/keys.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/settings.h"
#include "transport/zmq/libzmq.h"

#define BAD_KEY(error, path, problem)                                                              \
    TW_FAIL(error, TW_ERR_ARGUMENT, 0, "TOKENWIRE_CURVE: %s %s", path, problem)

static bool unreadable(const char *path, tw_error *error)
{
    char reason[64];
    return TW_FAIL(error, TW_ERR_SYSTEM, 0, "TOKENWIRE_CURVE: cannot read %s: %s", path,
                   strerror_r(errno, reason, sizeof reason));
}

bool tw_find_key_folder(char folder[PATH_MAX], tw_error *error)
{
    tw_setting setting;
    *folder = '\0';
    if (!tw_read_setting("TOKENWIRE_CURVE", &setting, error) || !setting.is_set)
        return error->status == TW_OK;
    if (!tw_zmq.has("curve"))
        return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "TOKENWIRE_CURVE: this libzmq has no CURVE");
    return realpath(setting.text.data, folder) || unreadable(setting.text.data, error);
}

bool tw_make_key_pair(tw_key_pair *keys, tw_error *error)
{
    return tw_zmq.curve_keypair(keys->public_key, keys->secret_key) == 0 ||
           TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "this libzmq has no CURVE");
}

/* Gives the path of `name` in `folder`, if that exists and is safe from other users. */
static bool locate(const char *folder, const char *name, bool is_secret, char path[PATH_MAX],
                   tw_error *error)
{
    struct stat status;
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return BAD_KEY(error, name, "has too long a path");
    if (stat(path, &status) != 0)
        return unreadable(path, error);
    if (is_secret && status.st_mode & (S_IRWXG | S_IRWXO))
        return BAD_KEY(error, path, "is open to other users; it needs mode 0600");
    return !(status.st_mode & S_IWOTH) || BAD_KEY(error, path, "can be changed by any user");
}

/* Certificates */

/* Takes the key from a line such as: public-key = "..." */
static void take_key(const char *line, const char *label, char key[TW_KEY_TEXT_SIZE])
{
    static const char padding[] = " \t\r\n\"'";
    const char *text = strchr(line, '=');
    if (!text || strncmp(line + strspn(line, " \t"), label, strlen(label)) != 0)
        return;
    text += 1 + strspn(text + 1, padding);
    const size_t size = strcspn(text, padding);
    if (size == TW_KEY_TEXT_SIZE - 1)
        memcpy(key, text, size);
}

static bool is_key(const char *text)
{
    uint8_t bytes[TW_KEY_SIZE];
    return *text && tw_zmq.z85_decode(bytes, text);
}

static bool read_certificate(const char *path, tw_key_pair *keys, tw_error *error)
{
    *keys = (tw_key_pair){0};
    FILE *file = fopen(path, "re");
    if (!file)
        return unreadable(path, error);
    for (char line[256]; fgets(line, sizeof line, file);) {
        take_key(line, "public-key", keys->public_key);
        take_key(line, "secret-key", keys->secret_key);
    }
    const bool was_read = !ferror(file) || unreadable(path, error);
    (void)fclose(file);
    return was_read && (is_key(keys->public_key) || BAD_KEY(error, path, "holds no public key"));
}

bool tw_read_public_key(const char *folder, const char *name, tw_key_pair *keys, tw_error *error)
{
    char path[PATH_MAX];
    return locate(folder, name, false, path, error) && read_certificate(path, keys, error);
}

bool tw_read_key_pair(const char *folder, const char *name, tw_key_pair *keys, tw_error *error)
{
    char path[PATH_MAX], derived[TW_KEY_TEXT_SIZE];
    if (!locate(folder, name, true, path, error) || !read_certificate(path, keys, error))
        return false;
    return (is_key(keys->secret_key) && tw_zmq.curve_public(derived, keys->secret_key) == 0 &&
            strcmp(derived, keys->public_key) == 0) ||
           BAD_KEY(error, path, "holds no secret key that fits its public key");
}

/* The allow list */

/* Whether it has the key `wanted`, or for NULL any key. `error` gets the first flaw. */
static bool search_allowed(const char *folder, const char *wanted, tw_error *error)
{
    char path[PATH_MAX];
    if (!locate(folder, TW_ALLOWED, false, path, error))
        return false;
    DIR *list = opendir(path);
    if (!list)
        return unreadable(path, error);
    bool found = false;
    for (const struct dirent *entry; (entry = readdir(list));) {
        tw_key_pair keys;
        if (fnmatch("*.key", entry->d_name, FNM_PERIOD) == 0 &&
            tw_read_public_key(path, entry->d_name, &keys, error))
            found |= !wanted || strcmp(keys.public_key, wanted) == 0;
    }
    (void)closedir(list);
    return found || BAD_KEY(error, path, "has no *.key file, so no client could connect");
}

bool tw_check_allowed(const char *folder, tw_error *error)
{
    return search_allowed(folder, NULL, error) && error->status == TW_OK;
}

bool tw_is_allowed(const char *folder, const char *public_key)
{
    return search_allowed(folder, public_key, &(tw_error){0});
}

bool tw_check_key_folder(const char *folder, tw_error *error)
{
    tw_key_pair server, client, known;
    if (!tw_read_key_pair(folder, TW_SERVER_SECRET, &server, error) ||
        !tw_read_key_pair(folder, TW_CLIENT_SECRET, &client, error) ||
        !tw_read_public_key(folder, TW_SERVER_PUBLIC, &known, error) ||
        !tw_check_allowed(folder, error))
        return false;
    const char *problem = NULL;
    if (strcmp(known.public_key, server.public_key) != 0)
        problem = TW_SERVER_PUBLIC " is not the key of " TW_SERVER_SECRET;
    else if (!tw_is_allowed(folder, client.public_key))
        problem = TW_ALLOWED " lacks the key of " TW_CLIENT_SECRET;
    return !problem ||
           TW_FAIL(error, TW_ERR_ARGUMENT, 0, "TOKENWIRE_CURVE: %s/%s", folder, problem);
}
