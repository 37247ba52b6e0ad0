/* A byte that picks the schema and the rules, then a native frame for each flow of a router. The
 * router splits batches for workers that exist only here. */
#include "router/router.h"
#include "schema/schema.h"
#include "support.h"

typedef struct host {
    const tw_schema *schema;
    bool input_is_valid;
} host;

/* Whatever is made of a frame that a receiver could read, a receiver can read too. */
static tw_delivery check_frame(void *context, void *socket, tw_span frame, tw_error *error)
{
    (void)socket, (void)error;
    const host *h = context;
    tw_error failure = {0};
    tw_message *message = tw_decode(h->schema, frame.data, frame.size, &failure);
    REQUIRE(message || !h->input_is_valid || failure.status == TW_ERR_LIMIT, failure.message);
    tw_message_free(message);
    return TW_DELIVERED;
}

static void *connect_nowhere(void *context, const char *endpoint, tw_error *error)
{
    (void)endpoint, (void)error;
    return context;
}

static bool refuse(void *context, tw_span frame, tw_span *native, tw_error *error)
{
    (void)context, (void)frame, (void)native;
    return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "it is not native");
}

static uint64_t stopped_clock(void *context)
{
    (void)context;
    return 1;
}

static void check_line(void *context, tw_severity severity, const char *line)
{
    (void)context, (void)severity;
    REQUIRE(strlen(line) > 0, "a line of the log says something");
}

/* Some for each rule. With all of a release's, making the router would take most of the time. */
static const char *const names[] = {
    "TokenizedGenerateReqInput",
    "BatchTokenizedGenerateReqInput",
    "AbortReq",
    "BatchTokenIDOutput",
    "BatchEmbeddingOutput",
    "ActiveRanksOutput",
    "TokenizerWorkerRegistrationReq",
    "PauseGenerationReqInput",
    "PauseContinueBroadcastReq",
    "ElasticDrainClearReq",
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const tw_router_io io = {
        .send = check_frame,
        .connect = connect_nowhere,
        .to_native = refuse,
        .now = stopped_clock,
        .log = check_line,
    };
    if (size == 0)
        return NOT_FOR_CORPUS;
    const tw_span frame = {data + 1, size - 1};
    const tw_schema *schema = schema_numbered(1 + (data[0] & 1));
    tw_message *message = tw_decode(schema, frame.data, frame.size, &(tw_error){0});
    host h = {schema, message != NULL};
    tw_message_free(message);

    const tw_type *messages[TW_COUNT(names)];
    size_t count = 0;
    for (size_t i = 0; i < TW_COUNT(names); i++) {
        messages[count] = tw_schema_find(schema, names[i]);
        count += messages[count] != NULL;
    }
    const tw_target targets[] = {{&h, .local = true}, {&h, .local = false}};
    const tw_router_options options = {
        .io = &io,
        .host = &h,
        .messages = messages,
        .message_count = count,
        .limits = schema->limits,
        .targets = targets,
        .target_count = TW_COUNT(targets),
        .row_by_row = data[0] & 2,
    };
    tw_error error = {0};
    tw_router *router = tw_router_create(&options, &error);
    REQUIRE(router, error.message);
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++)
        tw_router_route(router, flow, frame);
    tw_router_destroy(router);
    return 0;
}
