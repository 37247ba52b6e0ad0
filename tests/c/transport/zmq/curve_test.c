/* Channels with keys in one context. tests/network has those in processes of their own. */
#include <ftw.h>
#include <sys/stat.h>
#include <zmq.h>

#include "messages.h"
#include "transport/zmq/keys.h"

enum {
    PATIENCE_MS = 20000,
};

#define ANY_PORT "tcp://127.0.0.1:*"
#define FOLDER_PATTERN "/tmp/tokenwire-keys-XXXXXX"

typedef struct site {
    char folder[sizeof FOLDER_PATTERN];
    void *context;
    tw_channel *channels[4];
    size_t count;
    tw_error error;
} site;

/* One pair of keys serves as the server's and the client's. */
static void open_site(site *s)
{
    static const char *const names[] = {TW_SERVER_PUBLIC, TW_SERVER_SECRET, TW_CLIENT_SECRET,
                                        (TW_ALLOWED "/a.key")};
    *s = (site){.folder = FOLDER_PATTERN, .context = zmq_ctx_new()};
    tw_key_pair keys;
    char path[128];
    assert_int_equal(zmq_curve_keypair(keys.public_key, keys.secret_key), 0);
    assert_non_null(mkdtemp(s->folder));
    (void)snprintf(path, sizeof path, "%s/" TW_ALLOWED, s->folder);
    mkdir(path, S_IRWXU);
    for (size_t i = 0; i < TW_COUNT(names); i++) {
        (void)snprintf(path, sizeof path, "%s/%s", s->folder, names[i]);
        FILE *file = fopen(path, "w");
        if (!file)
            abort();
        (void)fprintf(file, "public-key=%s\nsecret-key=%s", keys.public_key, keys.secret_key);
        (void)fclose(file);
        chmod(path, S_IRUSR);
    }
    setenv("TOKENWIRE_CURVE", s->folder, 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void close_site(site *s)
{
    while (s->count > 0)
        tw_channel_close(s->channels[--s->count]);
    assert_int_equal(zmq_ctx_term(s->context), 0);
    assert_int_equal(nftw(s->folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS), 0);
}

static tw_channel *open_channel(site *s, tw_pattern pattern)
{
    return s->channels[s->count++] = tw_channel_open(schema, pattern, s->context, &s->error);
}

/* Binds `in` to one more endpoint, and sends it a message there. Returns the sender's mechanism. */
static int pass_through(site *s, tw_channel *in, const char *wish)
{
    char endpoint[128] = "";
    int mechanism = -1;
    tw_channel *out = tw_channel_open(schema, TW_PUSH, NULL, &s->error);
    tw_channel_bind(in, wish, &s->error);
    zmq_getsockopt(tw_channel_socket(in), ZMQ_LAST_ENDPOINT, endpoint, &(size_t){sizeof endpoint});
    tw_channel_connect(out, endpoint, &s->error);
    zmq_getsockopt(tw_channel_socket(out), ZMQ_MECHANISM, &mechanism, &(size_t){sizeof mechanism});

    int keeps_alive = -1;
    zmq_getsockopt(tw_channel_socket(in), ZMQ_TCP_KEEPALIVE, &keeps_alive,
                   &(size_t){sizeof keeps_alive});
    assert_int_equal(keeps_alive, 1);

    tw_message *job = from_json("Job", "{'rows': [[7]]}", &s->error);
    tw_channel_send(out, job, PATIENCE_MS, &s->error);
    tw_message *received = tw_channel_recv(in, PATIENCE_MS, &s->error);
    assert_string_equal(s->error.message, "");
    assert_json(tw_get(tw_root(received), "rows"), "[[7]]");
    tw_message_free(received);
    tw_message_free(job);
    tw_channel_close(out);
    return mechanism;
}

TEST(channels_share_a_zap_handler_that_outlives_the_first_of_them)
{
    site s;
    open_site(&s);
    tw_channel *first = tw_channel_open(schema, TW_PULL, s.context, &s.error);
    assert_int_equal(pass_through(&s, first, ANY_PORT), ZMQ_CURVE);
    tw_channel *second = open_channel(&s, TW_PULL);
    assert_int_equal(pass_through(&s, second, ANY_PORT), ZMQ_CURVE);
    tw_channel_close(first);
    assert_int_equal(pass_through(&s, second, ANY_PORT), ZMQ_CURVE);
    close_site(&s);
}

TEST(of_one_channels_endpoints_only_those_on_tcp_need_keys)
{
    site s;
    open_site(&s);
    char local[64];
    (void)snprintf(local, sizeof local, "ipc://%s/socket", s.folder);
    tw_channel *in = open_channel(&s, TW_PULL);
    assert_int_equal(pass_through(&s, in, ANY_PORT), ZMQ_CURVE);
    assert_int_equal(pass_through(&s, in, local), ZMQ_NULL);
    assert_int_equal(pass_through(&s, in, ANY_PORT), ZMQ_CURVE);
    close_site(&s);
}

TEST(a_sender_that_was_admitted_keeps_its_queue_while_the_server_restarts)
{
    site s;
    open_site(&s);
    char endpoint[128] = "";
    tw_channel *in = tw_channel_open(schema, TW_PULL, NULL, &s.error);
    tw_channel_bind(in, ANY_PORT, &s.error);
    zmq_getsockopt(tw_channel_socket(in), ZMQ_LAST_ENDPOINT, endpoint, &(size_t){sizeof endpoint});
    tw_channel *out = open_channel(&s, TW_PUSH);
    tw_channel_connect(out, endpoint, &s.error);
    tw_message *job = from_json("Job", "{'rows': [[7]]}", &s.error);
    tw_channel_send(out, job, PATIENCE_MS, &s.error);
    tw_message_free(tw_channel_recv(in, PATIENCE_MS, &s.error));
    tw_channel_close(in);

    /* More than can go into the dead connection before its end is noticed. */
    for (int i = 0; i < 100000; i++)
        tw_channel_send(out, job, TW_NO_WAIT, &s.error);
    in = open_channel(&s, TW_PULL);
    tw_channel_bind(in, endpoint, &s.error);
    tw_message_free(tw_channel_recv(in, PATIENCE_MS, &s.error));
    assert_string_equal(s.error.message, "");
    tw_message_free(job);
    close_site(&s);
}

TEST(a_context_whose_handler_has_another_list_is_refused)
{
    site s, other;
    open_site(&s);
    assert_true(tw_channel_bind(open_channel(&s, TW_PULL), ANY_PORT, &s.error));
    open_site(&other);
    assert_false(tw_channel_bind(open_channel(&s, TW_PULL), ANY_PORT, &s.error));
    assert_error(s.error, TW_ERR_ARGUMENT, "another ZAP handler");
    close_site(&other);
    close_site(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(channels_share_a_zap_handler_that_outlives_the_first_of_them),
        cmocka_unit_test(of_one_channels_endpoints_only_those_on_tcp_need_keys),
        cmocka_unit_test(a_sender_that_was_admitted_keeps_its_queue_while_the_server_restarts),
        cmocka_unit_test(a_context_whose_handler_has_another_list_is_refused),
    };
    return cmocka_run_group_tests(tests, make_schema, free_schema);
}
