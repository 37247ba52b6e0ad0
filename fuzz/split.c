/* A byte that picks the schema and the rules, then a native frame for each flow of a router. The
 * router splits batches for workers that exist only here, and may be a detokenizer. */
#include "schema/schema.h"
#include "sglang/detokenizer/detokenizer.h"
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

static bool ignore_control(tw_detokenizer_host *self, tw_span frame, tw_error *error)
{
    (void)self, (void)frame, (void)error;
    return true;
}

static bool leave_beams(tw_detokenizer_host *self, tw_span rows, tw_span *frame, tw_error *error)
{
    (void)rows;
    return ignore_control(self, *frame, error);
}

static bool refuse_odd_value(tw_detokenizer_host *self, tw_use use, tw_span *frame, tw_error *error)
{
    (void)self, (void)use, (void)frame;
    return TW_FAIL(error, TW_ERR_TYPE, 0, "there is no Python to ask");
}

/* Twice, so that the second batch meets the states that the first has left, or evicted. */
static void detokenize(tw_stage_options stage, bool has_one_tokenizer, tw_span frame)
{
    static tw_detokenizer_host python = {ignore_control, leave_beams, refuse_odd_value};
    static const tw_vocabulary *vocabulary;
    const tw_vocabulary_entry entries[] = {
        {tw_span_of("a"), false}, {tw_span_of("\xc3"), false}, {tw_span_of("\xa9 "), true}};
    tw_error error = {0};
    if (!vocabulary)
        vocabulary = tw_vocabulary_create((tw_decoding){0}, entries, TW_COUNT(entries), &error);
    const tw_detokenizer_options options = {
        .stage = stage,
        .has_one_tokenizer = has_one_tokenizer,
        .text = {.host = &python, .vocabulary = vocabulary, .max_states = 2},
    };
    tw_detokenizer *detokenizer = tw_detokenizer_create(&options, &error);
    REQUIRE(detokenizer, error.message);
    tw_router_route(&detokenizer->stage.router, 0, frame);
    tw_router_route(&detokenizer->stage.router, 0, frame);
    tw_detokenizer_destroy(detokenizer);
}

static void route(tw_stage_options stage, tw_socket *target, tw_span frame)
{
    tw_socket *const targets[] = {target, target};
    const tw_routing_options options = {
        .stage = stage, .targets = targets, .target_count = TW_COUNT(targets)};
    tw_error error = {0};
    tw_routing *routing = tw_routing_create(&options, &error);
    REQUIRE(routing, error.message);
    for (tw_flow flow = 0; flow < TW_FLOW_COUNT; flow++)
        tw_router_route(&routing->stage.router, flow, frame);
    tw_routing_destroy(routing);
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
    const bool detokenizes = data[0] & 4, has_one_tokenizer = detokenizes && data[0] & 8;
    const tw_stage_options stage = {
        .host = &h.base,
        .messages = messages,
        .message_count = count,
        .way_back = has_one_tokenizer ? &h.socket : NULL,
        .row_by_row = data[0] & 2,
    };
    if (detokenizes)
        detokenize(stage, has_one_tokenizer, frame);
    else
        route(stage, &h.socket, frame);
    return 0;
}
