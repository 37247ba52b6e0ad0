/* The library's main paths, as jobs that can be run again and again, on any thread. */
#ifndef TW_TESTS_LIBRARY_JOBS_H
#define TW_TESTS_LIBRARY_JOBS_H

#include "messages.h"
#include "schema/schema.h"
#include "sglang/detokenizer/detokenizer.h"
#include "sglang/routers/routers.h"

typedef struct job {
    const tw_schema *schema;
    tw_span input;
    tw_error error;
    uint64_t digest; /* of all that it produced */
} job;

typedef void job_fn(job *j);

static inline void digest(job *j, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        j->digest = 31 * j->digest + ((const uint8_t *)bytes)[i];
}

static inline void digest_text(job *j, char *text)
{
    digest(j, text, text ? strlen(text) : 0);
    tw_free(text);
}

static inline void digest_message(job *j, tw_message *message)
{
    digest_text(j, tw_to_json(tw_root(message), TW_JSON_TYPE, &j->error));
    for (tw_format format = TW_FORMAT_PICKLE; format <= TW_FORMAT_NATIVE; format++) {
        size_t size;
        void *frame = tw_encode(message, format, &size, &j->error);
        digest(j, frame, size);
        tw_free(frame);
    }
    tw_message_free(message);
}

/* The input is a frame. */
static inline void decode_job(job *j)
{
    digest_message(j, tw_decode(j->schema, j->input.data, j->input.size, &j->error));
}

/* These need the schema of 0.5.18. */

static inline void build_job(job *j)
{
    tw_builder *b = tw_builder_new(j->schema, "SamplingParams");
    tw_put_float(b, "temperature", 0);
    tw_begin_list(b, "stop_token_ids");
    tw_put_int(b, NULL, 7);
    tw_end(b);
    tw_begin_dict(b, "custom_params");
    tw_put_str(b, "key", "value");
    tw_end(b);
    tw_message *built = tw_builder_finish(b, &j->error);
    digest_message(j, tw_normalize_sampling(built, 100, NULL, NULL, &j->error));
    tw_message_free(built);
}

typedef struct job_host {
    tw_host base;
    tw_socket socket; /* of every worker */
    job *job;
} job_host;

static inline tw_status digest_sent(tw_socket *socket, const tw_frame *frame, int timeout,
                                    tw_error *error)
{
    (void)timeout, (void)error;
    const job_host *host = (job_host *)((char *)socket - offsetof(job_host, socket));
    digest(host->job, frame->bytes.data, frame->bytes.size);
    return TW_OK;
}

static inline tw_socket *connect_to_job(tw_host *host, const char *endpoint, tw_error *error)
{
    (void)endpoint, (void)error;
    return &((job_host *)host)->socket;
}

static inline void disconnect_from_job(tw_host *host, tw_socket *socket)
{
    (void)host, (void)socket;
}

static inline uint64_t stopped_clock(void)
{
    return 1;
}

/* A router has no caller to tell, so it logs. */
static inline void fail_on_warning(tw_host *host, tw_severity severity, const char *line)
{
    if (severity != TW_SEVERITY_INFO)
        tw_error_set(&((job_host *)host)->job->error,
                     strstr(line, "memory") ? TW_ERR_MEMORY : TW_ERR_SYSTEM, 0, "%s", line);
}

/* The options of a stage whose every peer is the job. */
static inline tw_stage_options stage_options(job *j, job_host *host)
{
    static const tw_transport transport = {.send = digest_sent};
    *host = (job_host){.socket = {&transport}, .job = j};
    host->base = (tw_host){.connect = connect_to_job,
                           .disconnect = disconnect_from_job,
                           .log = fail_on_warning,
                           .now = stopped_clock,
                           .limits = j->schema->limits};
    return (tw_stage_options){.host = &host->base,
                              .messages = j->schema->records,
                              .message_count = j->schema->record_count};
}

/* The input is a frame of batch_of. */
static inline void route_job(job *j)
{
    job_host host;
    const tw_routing_options options = {.stage = stage_options(j, &host)};
    tw_routing *routing = tw_routing_create(&options, &j->error);
    if (routing)
        tw_router_route(&routing->stage.router, TW_FLOW_OUTPUTS, j->input);
    tw_routing_destroy(routing);
}

/* The input is a frame of tokens_of. */
static inline void detokenize_job(job *j)
{
    const tw_vocabulary_entry entries[] = {{SPAN("▁a"), false}, {SPAN("<0xC3>"), false}};
    const tw_decoding decoding = {TW_SPELLING_BYTE_FALLBACK, TW_OPENING_LOSES_SPACE, false};
    tw_vocabulary *vocabulary = tw_vocabulary_create(decoding, entries, 2, &j->error);
    job_host host;
    const tw_detokenizer_options options = {.stage = stage_options(j, &host),
                                            .text = {.vocabulary = vocabulary, .max_states = 100}};
    tw_detokenizer *detokenizer = vocabulary ? tw_detokenizer_create(&options, &j->error) : NULL;
    if (detokenizer)
        tw_router_route(&detokenizer->stage.router, 0, j->input);
    tw_detokenizer_destroy(detokenizer);
    tw_vocabulary_free(vocabulary);
}

/* The first tokens of two requests, of which one is finished. The schema is that of 0.5.18. */
static inline tw_message *tokens_of(const tw_schema *release)
{
    const tw_type *type = tw_schema_find(release, "BatchTokenIDOutput");
    tw_builder *b = tw_builder_new(release, tw_type_name(type));
    for (size_t i = 0; i < type->count; i++) {
        const tw_field *field = tw_type_field(type, i);
        const tw_span name = tw_span_of(field->name);
        tw_begin_list(b, field->name);
        for (size_t row = 0; row < 2; row++) {
            if (tw_span_among(name, "rids http_worker_ipcs"))
                tw_put_str(b, NULL, row ? "ipc://odd" : "ipc://even");
            if (tw_span_is(name, "decode_ids"))
                tw_put_tokens(b, NULL, (tw_tokens){(int64_t[]){0, 0, 1, 0, 1}, 5});
            if (tw_span_is(name, "read_offsets"))
                tw_put_uint(b, NULL, row);
        }
        if (tw_span_is(name, "finished_reasons")) {
            tw_put_none(b, NULL);
            tw_begin_dict(b, NULL);
            tw_end(b);
        }
        tw_end(b);
        if (!field->required && !tw_span_among(name, "rids http_worker_ipcs"))
            tw_put_none(b, field->name);
    }
    tw_error error = {0};
    tw_message *batch = tw_builder_finish(b, &error);
    assert_string_equal(error.message, "");
    return batch;
}

/* A batch whose rows go to two workers by turns. */
static inline tw_message *batch_of(const tw_schema *release, size_t rows)
{
    const tw_type *type = tw_schema_find(release, "BatchEmbeddingOutput");
    tw_builder *b = tw_builder_new(release, tw_type_name(type));
    for (size_t i = 0; i < type->count; i++) {
        const tw_field *field = tw_type_field(type, i);
        bool is_text = strstr(field->annotation, "list[str") == field->annotation;
        bool is_number = strstr(field->annotation, "list[int") == field->annotation;
        tw_begin_list(b, field->name);
        for (size_t row = 0; row < rows && (is_text || is_number); row++) {
            if (is_text)
                tw_put_str(b, NULL, row % 2 ? "ipc://odd" : "ipc://even");
            else
                tw_put_uint(b, NULL, 1000 + row);
        }
        tw_end(b);
        if (!is_text && !is_number && !field->required)
            tw_put_none(b, field->name);
    }
    tw_error error = {0};
    tw_message *batch = tw_builder_finish(b, &error);
    assert_string_equal(error.message, "");
    return batch;
}

#endif
