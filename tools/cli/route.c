/* tokenwire route: one of SGLang's routers as a process of its own. */
#include <inttypes.h>

#include "cli/command.h"
#include "cli/endpoint.h"
#include "cli/interpreter.h"
#include "cli/output.h"
#include "cli/route_host.h"
#include "schema/schema.h"
#include "sglang/routers/routers.h"

static const char help[] =
    "usage: tokenwire route dp [--method M] --from ENDPOINT --to ENDPOINT...\n"
    "                          [--loads FILE]\n"
    "       tokenwire route requests --from ENDPOINT --to ENDPOINT\n"
    "       tokenwire route outputs --from ENDPOINT\n"
    "       tokenwire route detokenizers --from ENDPOINT --to ENDPOINT...\n"
    "\n"
    "  dp            gives each request to one data-parallel rank; connects --from, binds --to\n"
    "  requests      relays what tokenizer workers send; binds --from and --to\n"
    "  outputs       sends each row to its http_worker_ipc; binds --from\n"
    "  detokenizers  keeps each request on one detokenizer; binds --from, connects --to\n"
    "\n"
    "  --schema S         an SGLang release or a schema file; by default the installed SGLang\n"
    "  --to ENDPOINT      once for each rank or detokenizer, in their order\n"
    "  --method M         round_robin (the default), follow_bootstrap_room, total_requests\n"
    "                     or total_tokens\n"
    "  --loads FILE       the schedulers' load snapshots, for the last two methods\n"
    "  --aborts ENDPOINT  the tokenizer's input, to abort the lost requests that name no worker\n"
    "  --timeout SECONDS  how long to wait for a peer that is absent, or at the end does not read "
    "(10)\n"
    "\n"
    "It sends what SGLANG_USE_PICKLE_IPC and TOKENWIRE select. On SIGTERM or SIGINT it delivers\n"
    "what has arrived, prints its counters as JSON, and exits: with 1 if anything was lost.\n"
    "TOKENWIRE_CURVE protects the endpoints on TCP; see tokenwire keygen --help.\n";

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
    const router_kind *kind;
    const char *schema, *from, *method, *loads, *aborts, *timeout;
    words to;
    tw_balancing balancing;
} arguments;

static void check_arguments(words operands, arguments *a)
{
    for (size_t i = 0; operands.count > 0 && i < TW_COUNT(kinds); i++) {
        if (strcmp(operands.items[0], kinds[i].name) == 0)
            a->kind = &kinds[i];
    }
    if (!a->kind)
        exit_with_usage("name a router: dp, requests, outputs or detokenizers");
    if (operands.count > 1)
        exit_with_usage("\"%s\" belongs to no option", operands.items[1]);
    if (!a->from)
        exit_with_usage("--from is missing");
    if (a->to.count == 0 && a->kind->most_targets > 0)
        exit_with_usage("--to is missing");
    if (a->to.count > a->kind->most_targets)
        exit_with_usage("%s takes %s --to", a->kind->name,
                        a->kind->most_targets ? "only one" : "no");
    if (a->kind->flow != TW_FLOW_DP && (a->method || a->loads))
        exit_with_usage("only dp takes --method and --loads");
    tw_error error = {0};
    if (a->method && !tw_balance_method_named(a->method, &a->balancing.method, &error))
        exit_with_usage("%s", error.message);
}

/* Returns whether nothing was lost. */
static bool serve(tw_router *router, tw_error *error)
{
    while (!is_stopping && tw_router_run(router, 5 * SLICE_MS, error))
        continue;
    (void)tw_router_flush(router, error);
    const tw_counters *c = &router->peers.counters;
    printf("{\"received\": %" PRIu64 ", \"received_bytes\": %" PRIu64 ", \"sent\": %" PRIu64
           ", \"sent_bytes\": %" PRIu64 ", \"dropped\": %" PRIu64 ", \"unrouted\": %" PRIu64
           ", \"failed\": %" PRIu64 "}\n",
           c->decoded, c->decoded_bytes, c->encoded, c->encoded_bytes, tw_total(c->dropped),
           c->unrouted, tw_total(c->failed));
    return tw_total(c->dropped) == 0 && c->unrouted == 0;
}

static bool route(const arguments *a, route_host *host, tw_error *error)
{
    const tw_schema *schema = host->schema;
    const router_kind *kind = a->kind;
    const tw_type **messages = (const tw_type **)allocate(schema->record_count, sizeof *messages);
    tw_socket **targets = (tw_socket **)allocate(a->to.count, sizeof *targets);
    tw_routing_options o = {
        .stage = {.host = &host->base, .messages = messages},
        .targets = targets,
        .target_count = a->to.count,
        .balancing = a->balancing,
        .loads_path = a->loads,
    };
    for (size_t i = 0; i < schema->record_count; i++) {
        if (tw_type_is_message(schema->records[i]))
            messages[o.stage.message_count++] = schema->records[i];
    }
    for (size_t i = 0; i < a->to.count; i++)
        targets[i] = route_host_socket(host, TW_PUSH, kind->binds_targets, a->to.items[i], error);
    if (a->aborts)
        o.stage.way_back = route_host_socket(host, TW_PUSH, false, a->aborts, error);
    o.inputs[kind->flow] = route_host_socket(host, TW_PULL, kind->binds_input, a->from, error);

    tw_routing *routing = error->status == TW_OK ? tw_routing_create(&o, error) : NULL;
    const bool ok = routing && serve(&routing->stage.router, error);
    tw_routing_destroy(routing);
    tw_socket_close(o.inputs[kind->flow]);
    tw_socket_close(o.stage.way_back);
    for (size_t i = 0; i < a->to.count; i++)
        tw_socket_close(targets[i]);
    free((void *)targets);
    free((void *)messages);
    return ok;
}

int run_route(int argc, char **argv)
{
    arguments a = {0};
    const command_option options[] = {
        {"schema", .value = &a.schema, .once = true},
        {"from", .value = &a.from, .once = true},
        {"method", .value = &a.method, .once = true},
        {"loads", .value = &a.loads, .once = true},
        {"aborts", .value = &a.aborts, .once = true},
        {"timeout", .value = &a.timeout, .once = true},
        {"to", .values = &a.to},
        {0},
    };
    check_arguments(parse_options(argc, argv, options, help), &a);
    const unsigned timeout = timeout_argument(a.timeout);
    a.schema = schema_or_installed(a.schema);
    catch_signals();

    tw_error error = {0};
    tw_schema *schema = tw_schema_load(a.schema, &error);
    if (schema)
        tw_schema_set_limits(schema, limits_setting());
    route_host host;
    const bool ok = route_host_open(&host, schema, timeout, &error) && route(&a, &host, &error);
    if (error.status != TW_OK)
        complain("%s", error.message);
    route_host_close(&host);
    tw_schema_free(schema);
    return ok && error.status == TW_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
