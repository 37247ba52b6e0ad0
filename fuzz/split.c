/* A byte that picks the schema and the rules, then a native frame for each flow of a router. The
 * router splits batches for workers that exist only here, and may be a detokenizer. */
#include "schema/schema.h"
#include "sglang/routers/routers.h"
#include "support.h"

typedef struct host {
    tw_host base;
    tw_socket socket; /* of every peer */
    const tw_schema *schema;
    bool input_is_valid;
} host;

/* Whatever is made of a frame that a receiver could read, a receiver can read too. */
static tw_status check_frame(tw_socket *socket, const tw_frame *sent, int timeout, tw_error *error)
{
    (void)timeout, (void)error;
    const host *h = (host *)((char *)socket - offsetof(host, socket));
    const tw_span frame = sent->bytes;
    tw_error failure = {0};
    tw_message *message = tw_decode(h->schema, frame.data, frame.size, &failure);
    REQUIRE(message || !h->input_is_valid || failure.status == TW_ERR_LIMIT, failure.message);
    tw_message_free(message);
    return TW_OK;
}

static tw_socket *connect_nowhere(tw_host *context, const char *endpoint, tw_error *error)
{
    (void)endpoint, (void)error;
    return &((host *)context)->socket;
}

static void disconnect(tw_host *context, tw_socket *socket)
{
    (void)context, (void)socket;
}

static bool refuse(tw_host *context, tw_span frame, tw_span *native, tw_error *error)
{
    (void)context, (void)frame, (void)native;
    return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "it is not native");
}

static uint64_t stopped_clock(void)
{
    return 1;
}

static void check_line(tw_host *context, tw_severity severity, const char *line)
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
    "BatchStrOutput",
    "DetokenizeReleaseReq",
    "BatchEmbeddingOutput",
    "ActiveRanksOutput",
    "TokenizerWorkerRegistrationReq",
    "PauseGenerationReqInput",
    "PauseContinueBroadcastReq",
    "ElasticDrainClearReq",
};

static bool ignore_control(tw_detokenizing *self, tw_span frame, tw_error *error)
{
    (void)self, (void)frame, (void)error;
    return true;
}

static bool leave_beams(tw_detokenizing *self, tw_span rows, tw_span *frame, tw_error *error)
{
    (void)rows;
    return ignore_control(self, *frame, error);
}

static tw_detokenizing *detokenizing(void)
{
    static tw_detokenizing it = {
        .max_states = 2, .control = ignore_control, .decode_beams = leave_beams};
    const tw_vocabulary_entry entries[] = {
        {tw_span_of("a"), false}, {tw_span_of("\xc3"), false}, {tw_span_of("\xa9 "), true}};
    if (!it.vocabulary)
        it.vocabulary =
            tw_vocabulary_create((tw_decoding){0}, entries, TW_COUNT(entries), &(tw_error){0});
    return &it;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const tw_transport transport = {.send = check_frame};
    if (size == 0)
        return NOT_FOR_CORPUS;
    const tw_span frame = {data + 1, size - 1};
    const tw_schema *schema = schema_numbered(1 + (data[0] & 1));
    tw_message *message = tw_decode(schema, frame.data, frame.size, &(tw_error){0});
    host h = {.socket = {&transport}, .schema = schema, .input_is_valid = message != NULL};
    h.base = (tw_host){.connect = connect_nowhere,
                       .disconnect = disconnect,
                       .to_native = refuse,
                       .log = check_line,
                       .now = stopped_clock,
                       .limits = schema->limits};
    tw_message_free(message);

    const tw_type *messages[TW_COUNT(names)];
    size_t count = 0;
    for (size_t i = 0; i < TW_COUNT(names); i++) {
        messages[count] = tw_schema_find(schema, names[i]);
        count += messages[count] != NULL;
    }
    tw_socket *const targets[] = {&h.socket, &h.socket};
    const tw_routing_options options = {
        .host = &h.base,
        .messages = messages,
        .message_count = count,
        .targets = targets,
        .target_count = data[0] & 4 ? (data[0] & 8) != 0 : TW_COUNT(targets),
        .row_by_row = data[0] & 2,
        .detokenizing = data[0] & 4 ? detokenizing() : NULL,
    };
    tw_error error = {0};
    tw_routing *routing = tw_routing_create(&options, &error);
    REQUIRE(routing, error.message);
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++)
        tw_router_route(&routing->router, flow, frame);
    tw_routing_destroy(routing);
    return 0;
}
