#include "cli/route.h"

#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/route_host.h"
#include "schema/schema.h"

enum {
    EXIT_USAGE = 2,
    SLICE_MS = 500, /* the longest that a signal can go unnoticed */
    FLUSH_MS = 10 * 1000,
};

static const char usage[] =
    "usage: tokenwire route dp --schema S [--method M] --from ENDPOINT --to ENDPOINT...\n"
    "                          [--loads FILE] [--aborts ENDPOINT]\n"
    "       tokenwire route requests --schema S --from ENDPOINT --to ENDPOINT\n"
    "       tokenwire route outputs --schema S --from ENDPOINT\n"
    "       tokenwire route detokenizers --schema S --from ENDPOINT --to ENDPOINT...\n"
    "\n"
    "  dp            gives each request to one data-parallel rank; connects --from, binds --to\n"
    "  requests      relays what tokenizer workers send; binds --from and --to\n"
    "  outputs       sends each row to its http_worker_ipc; binds --from\n"
    "  detokenizers  keeps each request on one detokenizer; binds --from, connects --to\n"
    "\n"
    "  --schema S         an SGLang release, such as 1.0.1, or a schema file\n"
    "  --to ENDPOINT      once for each rank or detokenizer, in their order\n"
    "  --method M         round_robin (the default), follow_bootstrap_room, total_requests\n"
    "                     or total_tokens\n"
    "  --loads FILE       the schedulers' load snapshots, for the last two methods\n"
    "  --aborts ENDPOINT  where to abort an unroutable request; by default its http_worker_ipc\n"
    "\n"
    "It sends what SGLANG_USE_PICKLE_IPC and TOKENWIRE select. On SIGTERM or SIGINT it delivers\n"
    "what has arrived, prints its counters as JSON, and exits. TOKENWIRE_CURVE protects the\n"
    "endpoints on TCP; see tokenwire keygen --help.\n";

/* Each binds and connects as SGLang's does. */
typedef struct router_kind {
    const char *name;
    tw_flow flow;
    bool binds_input, binds_targets;
    size_t most_targets;
} router_kind;

static const router_kind kinds[] = {
    {"dp", TW_FLOW_DP, false, true, SIZE_MAX},
    {"requests", TW_FLOW_REQUESTS, true, true, 1},
    {"outputs", TW_FLOW_OUTPUTS, true, false, 0},
    {"detokenizers", TW_FLOW_DETOKENIZERS, true, false, SIZE_MAX},
};

typedef struct arguments {
    bool help;
    const router_kind *kind;
    const char *schema, *from, *method, *loads, *aborts;
    const char **to;
    size_t to_count;
    tw_balancing balancing;
} arguments;

/* Arguments */

#define BAD_USAGE(error, ...) TW_FAIL(error, TW_ERR_ARGUMENT, 0, __VA_ARGS__)

static bool read_options(int argc, char **argv, arguments *a, tw_error *error)
{
    static const struct option options[] = {
        {"schema", required_argument, NULL, 's'}, {"from", required_argument, NULL, 'f'},
        {"method", required_argument, NULL, 'm'}, {"loads", required_argument, NULL, 'l'},
        {"aborts", required_argument, NULL, 'a'}, {"to", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},         {NULL, 0, NULL, 0},
    };
    for (int option, index = 0; (option = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
        const char **value;
        /* clang-format off */
        switch (option) {
        case 's': value = &a->schema; break;
        case 'f': value = &a->from; break;
        case 'm': value = &a->method; break;
        case 'l': value = &a->loads; break;
        case 'a': value = &a->aborts; break;
        case 't': value = &a->to[a->to_count++]; break;
        case 'h': a->help = true; return true;
        case ':': return BAD_USAGE(error, "%s needs a value", argv[optind - 1]);
        default:  return BAD_USAGE(error, "there is no option %s", argv[optind - 1]);
        }
        /* clang-format on */
        if (*value)
            return BAD_USAGE(error, "--%s is given twice", options[index].name);
        *value = optarg;
    }
    return true;
}

static bool check_arguments(int count, char **words, arguments *a, tw_error *error)
{
    for (size_t i = 0; count > 0 && i < TW_COUNT(kinds); i++) {
        if (strcmp(words[0], kinds[i].name) == 0)
            a->kind = &kinds[i];
    }
    if (!a->kind)
        return BAD_USAGE(error, "name a router: dp, requests, outputs or detokenizers");
    if (count > 1)
        return BAD_USAGE(error, "\"%s\" belongs to no option", words[1]);
    if (!a->schema || !a->from)
        return BAD_USAGE(error, "%s is missing", a->schema ? "--from" : "--schema");
    if (a->to_count == 0 && a->kind->most_targets > 0)
        return BAD_USAGE(error, "--to is missing");
    if (a->to_count > a->kind->most_targets)
        return BAD_USAGE(error, "%s takes %s --to", a->kind->name,
                         a->kind->most_targets ? "only one" : "no");
    if (a->kind->flow != TW_FLOW_DP && (a->method || a->loads || a->aborts))
        return BAD_USAGE(error, "only dp takes --method, --loads and --aborts");
    return !a->method || tw_balance_method_named(a->method, &a->balancing.method, error);
}

/* Routing */

static volatile sig_atomic_t stopping;

static void stop(int signal_number)
{
    (void)signal_number;
    stopping = true;
}

static tw_router *open_router(const arguments *a, route_host *host, tw_arena *arena,
                              tw_error *error)
{
    const tw_schema *schema = host->schema;
    const tw_type **messages =
        (const tw_type **)tw_arena_alloc(arena, schema->record_count, sizeof *messages);
    tw_target *targets = tw_arena_alloc(arena, a->to_count, sizeof *targets);
    if (!messages || !targets) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    tw_router_options options = {
        .io = &host->io,
        .host = host,
        .messages = messages,
        .limits = schema->limits,
        .targets = targets,
        .target_count = a->to_count,
        .balancing = a->balancing,
        .loads_path = a->loads,
    };
    for (size_t i = 0; i < schema->record_count; i++) {
        if (tw_type_is_message(schema->records[i]))
            messages[options.message_count++] = schema->records[i];
    }
    for (size_t i = 0; i < a->to_count; i++)
        targets[i] = (tw_target){
            .socket = route_host_socket(host, TW_PUSH, a->kind->binds_targets, a->to[i], error),
            .local = tw_is_local_endpoint(a->to[i]),
        };
    if (a->aborts)
        options.abort_socket = route_host_socket(host, TW_PUSH, false, a->aborts, error);
    options.inputs[a->kind->flow] =
        route_host_socket(host, TW_PULL, a->kind->binds_input, a->from, error);
    return error->status == TW_OK ? tw_router_create(&options, error) : NULL;
}

static bool serve(tw_router *router, tw_error *error)
{
    while (!stopping)
        tw_router_run(router, SLICE_MS);
    tw_router_flush(router, FLUSH_MS);

    const tw_router_counters *c = tw_router_count(router);
    printf("{\"received\": %" PRIu64 ", \"received_bytes\": %" PRIu64 ", \"sent\": %" PRIu64
           ", \"sent_bytes\": %" PRIu64 ", \"dropped\": %" PRIu64 ", \"unrouted\": %" PRIu64 "}\n",
           c->received, c->received_bytes, c->sent, c->sent_bytes, c->dropped, c->unrouted);
    return fflush(stdout) == 0 || TW_FAIL(error, TW_ERR_SYSTEM, 0, "cannot print the counters");
}

static bool run(const arguments *a, tw_arena *arena, tw_error *error)
{
    const struct sigaction action = {.sa_handler = stop};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    (void)signal(SIGPIPE, SIG_IGN); /* losing its log must not stop a router */

    tw_schema *schema = tw_schema_load(a->schema, error);
    route_host host;
    tw_router *router =
        route_host_open(&host, schema, error) ? open_router(a, &host, arena, error) : NULL;
    bool ok = router && serve(router, error);
    tw_router_destroy(router);
    route_host_close(&host);
    tw_schema_free(schema);
    return ok;
}

int route_main(int argc, char **argv)
{
    tw_error error = {0};
    tw_arena arena = {0};
    arguments a = {.to = (const char **)tw_arena_alloc(&arena, (size_t)argc, sizeof *a.to)};
    int status = EXIT_SUCCESS;
    if (!(a.to ? read_options(argc, argv, &a, &error) : TW_NO_MEMORY(&error)) ||
        (!a.help && !check_arguments(argc - optind, argv + optind, &a, &error))) {
        (void)fprintf(stderr, "tokenwire route: %s; see tokenwire route --help\n", error.message);
        status = EXIT_USAGE;
    } else if (a.help) {
        (void)fputs(usage, stdout);
    } else if (!run(&a, &arena, &error)) {
        (void)fprintf(stderr, "tokenwire route: %s\n", error.message);
        status = EXIT_FAILURE;
    }
    tw_arena_reset(&arena);
    return status;
}
