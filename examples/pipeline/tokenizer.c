/* Sends prompts, with a token for each byte, and prints the answers and their customized_info. */
#include <inttypes.h>

#include "stage.h"

enum {
    LONGEST_PROMPT = 64,
};

static void ask(stage *s, const char *rid, const char *prompt)
{
    int64_t ids[LONGEST_PROMPT];
    size_t count = 0;
    for (; prompt[count] && count < LONGEST_PROMPT; count++)
        ids[count] = (unsigned char)prompt[count];

    const tw_sampling_params defaults = {0};
    const tw_tokenized_generate_req_input request = {
        .rid = tw_str(rid),
        .input_ids = tw_ids(ids, count),
        .sampling_params = &defaults,
        .stream = tw_bool(false),
        .return_logprob = tw_bool(false),
        .logprob_start_len = tw_int(-1),
        .top_logprobs_num = tw_int(0),
    };
    stage_send(s, tw_tokenized_generate_req_input_build(s->schema, &request, &s->error));
}

static void print_answer(stage *s)
{
    tw_message *message = tw_channel_recv(s->in, PATIENCE_MS, &s->error);
    tw_batch_str_output batch;
    if (tw_batch_str_output_read(tw_root(message), &batch)) {
        tw_text rid = tw_as_str(tw_at(batch.rids, 0));
        tw_text text = tw_as_str(tw_at(batch.output_strs, 0));
        printf("  %.*s: \"%.*s\", copied from", (int)rid.size, rid.data, (int)text.size, text.data);

        tw_value sources = tw_at(tw_get(batch.customized_info, "source"), 0);
        for (tw_cursor c = tw_items(sources); tw_next(&c);)
            printf(" %" PRId64, tw_as_int(c.value));
        printf("\n");
    }
    tw_message_check(message, &s->error);
    tw_message_free(message);
}

static void run(stage *s)
{
    ask(s, "first", "stressed");
    ask(s, "second", "drawer");
    print_answer(s);
    print_answer(s);

    /* It comes back once the others have seen it. */
    stage_send(s, tw_shutdown_req_build(s->schema, &(tw_shutdown_req){0}, &s->error));
    tw_message_free(tw_channel_recv(s->in, PATIENCE_MS, &s->error));
}

int main(int argc, char **argv)
{
    return stage_main(argc, argv, run);
}
