/* tokenwire keygen: makes a key folder. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/output.h"
#include "transport/zmq/keys.h"

static const char help[] =
    "usage: tokenwire keygen [--client] FOLDER\n\n"
    "Makes the keys that TOKENWIRE_CURVE=FOLDER uses to protect TCP endpoints: a server's, a\n"
    "client's, and a list that allows that client. Only their owner can read them, and no file is\n"
    "ever replaced.\n\n"
    "  --client          make only a client's keys. It needs a copy of the server's server.key,\n"
    "                    and the server needs its client.key in allowed/, under any name\n\n"
    "Examples:\n"
    "  tokenwire keygen keys\n"
    "  tokenwire keygen --client frontend\n"
    "  cp keys/server.key frontend/ && cp frontend/client.key keys/allowed/frontend.key\n";

typedef struct certificate {
    const char *name;
    const char *public_key, *secret_key; /* the second may be NULL */
} certificate;

enum {
    CLIENT_FILES = 2,
};

static bool fill(int fd, const certificate *c)
{
    return dprintf(fd, "# ZeroMQ CURVE certificate\nmetadata\ncurve\n    public-key = \"%s\"\n",
                   c->public_key) > 0 &&
           (!c->secret_key || dprintf(fd, "    secret-key = \"%s\"\n", c->secret_key) > 0) &&
           fsync(fd) == 0;
}

/* Writes all of them, or none. */
static bool write_certificates(int folder, const char *path, const certificate *all, size_t count)
{
    size_t created = 0;
    bool ok = true;
    for (const certificate *c = all; ok && c < all + count; c++) {
        const int fd = openat(folder, c->name, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
        ok = fd >= 0 && fill(fd, c);
        if (!ok)
            complain("cannot create %s/%s: %s", path, c->name, strerror(errno));
        if (fd >= 0) {
            created++;
            (void)close(fd);
        }
    }
    while (!ok && created > 0)
        (void)unlinkat(folder, all[--created].name, 0);
    return ok;
}

static bool make_folder(int parent, const char *name)
{
    return mkdirat(parent, name, S_IRWXU) == 0 || errno == EEXIST;
}

static bool generate(const char *path, bool is_client)
{
    tw_key_pair client, server;
    tw_error error = {0};
    if (!tw_make_key_pair(&client, &error) || !tw_make_key_pair(&server, &error)) {
        complain("%s", error.message);
        return false;
    }
    const certificate all[] = {
        {TW_CLIENT_SECRET, client.public_key, client.secret_key},
        {TW_CLIENT_PUBLIC, client.public_key, NULL},
        {TW_SERVER_SECRET, server.public_key, server.secret_key},
        {TW_SERVER_PUBLIC, server.public_key, NULL},
        {TW_ALLOWED "/" TW_CLIENT_PUBLIC, client.public_key, NULL},
    };
    const int folder = make_folder(AT_FDCWD, path) ? open(path, O_RDONLY | O_DIRECTORY) : -1;
    bool ok = folder >= 0 && (is_client || make_folder(folder, TW_ALLOWED));
    if (ok)
        ok = write_certificates(folder, path, all, is_client ? CLIENT_FILES : TW_COUNT(all));
    else
        complain("cannot make a key folder of %s: %s", path, strerror(errno));
    if (folder >= 0)
        (void)close(folder);
    return ok;
}

int run_keygen(int argc, char **argv)
{
    bool is_client = false;
    const command_option options[] = {{"client", .flag = &is_client}, {0}};
    const words folders = parse_options(argc, argv, options, help);
    if (folders.count != 1)
        exit_with_usage("keygen needs one folder; see tokenwire keygen --help");
    return generate(folders.items[0], is_client) ? EXIT_SUCCESS : EXIT_FAILURE;
}
