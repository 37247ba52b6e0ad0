/* Takes the place of SGLang's tokenizer manager: it streams one request, stops another at a token,
 * aborts a third, and flushes the cache. SGLANG_USE_PICKLE_IPC picks the transport, as it does for
 * the server.
 *
 *   frontend RELEASE SCHEDULER_INPUT_ENDPOINT TOKENIZER_ENDPOINT VOCAB_SIZE TOKEN_ID... */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <tokenwire/tokenwire.h>

enum {
    FIRST_TOKEN_ARGUMENT = 5,
    LONGEST_PROMPT = 1024,
    MOST_ROWS = 256,
    PATIENCE_MS = 60000,
};

typedef struct frontend {
    tw_schema *schema;
    tw_channel *requests, *outputs;
    int64_t vocab_size, prompt[LONGEST_PROMPT];
    size_t prompt_size;
    int64_t first_token; /* or -1 */
    tw_error error; /* after the first failure every call does nothing, so only main checks it */
} frontend;

static void send_and_free(frontend *f, tw_message *message)
{
    tw_channel_send(f->requests, message, PATIENCE_MS, &f->error);
    tw_message_free(message);
}

static void submit(frontend *f, const char *rid, int64_t new_tokens, const int64_t *stop_id)
{
    const tw_sampling_params greedy = {
        .temperature = tw_float(0),
        .max_new_tokens = tw_int(new_tokens),
        .stop_token_ids = tw_int_list(stop_id, stop_id ? 1 : 0),
        .ignore_eos = tw_bool(!stop_id),
    };
    const tw_tokenized_generate_req_input request = {
        .rid = tw_str(rid),
        .input_ids = tw_ids(f->prompt, f->prompt_size),
        .sampling_params = &greedy,
        .stream = tw_bool(true),
        .return_logprob = tw_bool(false),
        .logprob_start_len = tw_int(-1),
        .top_logprobs_num = tw_int(0),
    };
    tw_message *raw = tw_tokenized_generate_req_input_build(f->schema, &request, &f->error);
    send_and_free(f, tw_normalize_sampling(raw, f->vocab_size, NULL, NULL, &f->error));
    tw_message_free(raw);
}

/* Skips whatever else the server says. */
static tw_message *await(frontend *f, const char *type)
{
    for (;;) {
        tw_message *message = tw_channel_recv(f->outputs, PATIENCE_MS, &f->error);
        if (!message || tw_message_is(message, type))
            return message;
        tw_message_free(message);
    }
}

static void print_row(frontend *f, tw_text rid, tw_tokens ids, tw_value finished)
{
    for (size_t i = 0; i < ids.count; i++) {
        printf("%.*s token %" PRId64 "\n", (int)rid.size, rid.data, tw_token_at(ids, i));
        if (f->first_token < 0)
            f->first_token = tw_token_at(ids, i);
    }
    if (tw_is_set(finished)) {
        tw_text why = tw_as_str(tw_get(finished, "type"));
        printf("%.*s finished %.*s\n", (int)rid.size, rid.data, (int)why.size, why.data);
    }
}

/* Waits for the next batch of outputs. Returns whether any of its requests has more to come. */
static bool print_next_output(frontend *f)
{
    tw_message *message = await(f, "BatchStrOutput");
    tw_batch_str_output batch;
    tw_text rids[MOST_ROWS];
    tw_tokens ids[MOST_ROWS];
    tw_value finished[MOST_ROWS];
    tw_batch_str_output_read(tw_root(message), &batch);
    size_t rows = tw_read_texts(batch.rids, rids, MOST_ROWS);
    bool is_whole = tw_read_row_tokens(tw_root(message), ids, MOST_ROWS) == rows &&
                    tw_read_values(batch.finished_reasons, finished, MOST_ROWS) == rows;

    bool running = false;
    for (size_t row = 0; is_whole && row < rows; row++) {
        print_row(f, rids[row], ids[row], finished[row]);
        running |= !tw_is_set(finished[row]);
    }
    running &= tw_message_check(message, &f->error);
    tw_message_free(message);
    return running;
}

static void flush_cache(frontend *f)
{
    const tw_flush_cache_req_input request = {.timeout_s = tw_float(30)};
    send_and_free(f, tw_flush_cache_req_input_build(f->schema, &request, &f->error));

    tw_message *reply = await(f, "FlushCacheReqOutput");
    bool flushed = tw_as_bool(tw_get(tw_root(reply), "success"));
    if (tw_message_check(reply, &f->error))
        printf("cache flushed %s\n", flushed ? "yes" : "no");
    tw_message_free(reply);
}

static void run(frontend *f)
{
    submit(f, "short", 12, NULL);
    while (print_next_output(f))
        continue;

    submit(f, "stopped", 100, &f->first_token);
    while (print_next_output(f))
        continue;

    submit(f, "long", 1000, NULL);
    bool running = print_next_output(f);
    const tw_abort_req stop = {.rid = tw_str("long")};
    send_and_free(f, tw_abort_req_build(f->schema, &stop, &f->error));
    while (running)
        running = print_next_output(f);

    flush_cache(f);
}

int main(int argc, char **argv)
{
    if (argc <= FIRST_TOKEN_ARGUMENT || argc > FIRST_TOKEN_ARGUMENT + LONGEST_PROMPT) {
        (void)fputs("usage: frontend RELEASE SCHEDULER_INPUT_ENDPOINT TOKENIZER_ENDPOINT "
                    "VOCAB_SIZE TOKEN_ID...\n",
                    stderr);
        return 2;
    }
    frontend f = {.vocab_size = strtoll(argv[4], NULL, 10), .first_token = -1};
    for (int i = FIRST_TOKEN_ARGUMENT; i < argc; i++)
        f.prompt[f.prompt_size++] = strtoll(argv[i], NULL, 10);

    f.schema = tw_schema_load(argv[1], &f.error);
    f.requests = tw_channel_open(f.schema, TW_PUSH, NULL, &f.error);
    f.outputs = tw_channel_open(f.schema, TW_PULL, NULL, &f.error);
    tw_channel_bind(f.requests, argv[2], &f.error);
    tw_channel_bind(f.outputs, argv[3], &f.error);
    run(&f);

    tw_channel_close(f.requests);
    tw_channel_close(f.outputs);
    tw_schema_free(f.schema);
    if (f.error.status != TW_OK)
        (void)fprintf(stderr, "frontend: %s\n", f.error.message);
    return f.error.status != TW_OK;
}
