/* One end of a stream of numbered messages, over a channel. peers.py describes it. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tokenwire/channel.h>
#include <tokenwire/json.h>
#include <zmq.h>

enum {
    DIGITS = 8,
    BODY_SIZE = 1024 * DIGITS,
    FULL_MS = 200,
};

static void fill(char body[BODY_SIZE + 1], int64_t number)
{
    (void)snprintf(body, DIGITS + 1, "%08" PRId64, number);
    for (size_t at = DIGITS; at < BODY_SIZE; at += DIGITS)
        memcpy(body + at, body, DIGITS);
    body[BODY_SIZE] = '\0';
}

static void report(tw_error *error)
{
    puts(error->status == TW_ERR_TIMEOUT       ? "full"
         : error->status == TW_ERR_INTERRUPTED ? "signal"
                                               : error->message);
    if (error->status == TW_ERR_SYSTEM)
        exit(EXIT_FAILURE);
    tw_error_clear(error);
}

static void send_all(const tw_schema *schema, tw_channel *channel, tw_error *error)
{
    char line[32], body[BODY_SIZE + 1], json[BODY_SIZE + 64];
    while (fgets(line, sizeof line, stdin)) {
        const int64_t number = strtoll(line, NULL, 10);
        fill(body, number);
        (void)snprintf(json, sizeof json, "{\"number\": %" PRId64 ", \"body\": \"%s\"}", number,
                       body);
        tw_message *message = tw_from_json(schema, "Numbered", json, strlen(json), error);
        while (!tw_channel_send(channel, message, FULL_MS, error))
            report(error);
        tw_message_free(message);
        printf("%" PRId64 "\n", number);
    }
}

static void receive_all(tw_channel *channel, long pause_ms, tw_error *error)
{
    for (char body[BODY_SIZE + 1];;) {
        tw_message *message = tw_channel_recv(channel, TW_FOREVER, error);
        if (!message) {
            report(error);
            continue;
        }
        const int64_t number = tw_as_int(tw_get(tw_root(message), "number"));
        fill(body, number);
        if (tw_text_is(tw_as_str(tw_get(tw_root(message), "body")), body))
            printf("%" PRId64 "\n", number);
        else
            puts("corrupt");
        tw_message_free(message);
        (void)nanosleep(&(struct timespec){.tv_nsec = pause_ms * 1000 * 1000}, NULL);
    }
}

static void ignore(int number)
{
    (void)number;
}

int main(int argc, char **argv)
{
    enum {
        SCHEMA = 1,
        ROLE,
        ENDPOINT,
        LIMIT,
        PAUSE_MS,
        ARGUMENTS
    };
    if (argc != ARGUMENTS)
        return EXIT_FAILURE;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    (void)sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore, .sa_flags = SA_RESTART},
                    NULL);

    const bool sends = strcmp(argv[ROLE], "send") == 0, binds = argv[ENDPOINT][0] == '@';
    tw_error error = {0};
    tw_schema *schema = tw_schema_load(argv[SCHEMA], &error);
    tw_channel *channel = tw_channel_open(schema, sends ? TW_PUSH : TW_PULL, NULL, &error);
    tw_channel_limit_queue(channel, strtoul(argv[LIMIT], NULL, 10), &error);
    char endpoint[256];
    if ((binds ? tw_channel_bind : tw_channel_connect)(channel, argv[ENDPOINT] + binds, &error) &&
        zmq_getsockopt(tw_channel_socket(channel), ZMQ_LAST_ENDPOINT, endpoint,
                       &(size_t){sizeof endpoint}) == 0) {
        puts(endpoint);
        if (sends)
            send_all(schema, channel, &error);
        else
            receive_all(channel, strtol(argv[PAUSE_MS], NULL, 10), &error);
    } else {
        puts(error.message);
    }
    tw_channel_close(channel);
    tw_schema_free(schema);
    return error.status == TW_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
