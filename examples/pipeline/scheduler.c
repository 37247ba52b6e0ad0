/* A model that says each prompt backwards, and tells in customized_info where each token was. */
#include "stage.h"

/* A column of a batch of one row. */
static void put_column(tw_builder *b, const char *name, size_t value)
{
    tw_begin_list(b, name);
    tw_put_uint(b, NULL, value);
    tw_end(b);
}

static void put_finished_reason(tw_builder *b, size_t length)
{
    tw_begin_list(b, "finished_reasons");
    tw_begin_dict(b, NULL);
    tw_put_str(b, "type", "length");
    tw_put_uint(b, "length", length);
    tw_end(b);
    tw_end(b);
}

/* By key, then by request, then by token. */
static void put_customized_info(tw_builder *b, size_t length)
{
    tw_begin_dict(b, "customized_info");
    tw_begin_list(b, "source");
    tw_begin_list(b, NULL);
    for (size_t i = length; i > 0; i--)
        tw_put_uint(b, NULL, i - 1);
    tw_end(b);
    tw_end(b);
    tw_end(b);
}

static void generate(stage *s, tw_value message)
{
    tw_tokenized_generate_req_input request;
    if (!tw_tokenized_generate_req_input_read(message, &request))
        return;
    tw_tokens prompt = request.input_ids.value;

    tw_builder *b = tw_builder_new(s->schema, "BatchTokenIDOutput");
    tw_batch_token_id_output_put(b, &(tw_batch_token_id_output){0}); /* None for the logprobs */
    tw_begin_list(b, "rids");
    tw_put_text(b, NULL, request.rid.value);
    tw_end(b);

    tw_begin_list(b, "output_ids_flat");
    for (size_t i = prompt.count; i > 0; i--)
        tw_put_int(b, NULL, tw_token_at(prompt, i - 1));
    tw_end(b);
    tw_begin_list(b, "output_ids_offsets");
    tw_put_uint(b, NULL, 0);
    tw_put_uint(b, NULL, prompt.count);
    tw_end(b);

    put_column(b, "completion_tokens", prompt.count);
    put_column(b, "reasoning_tokens", 0);
    put_finished_reason(b, prompt.count);
    put_customized_info(b, prompt.count);
    stage_send(s, tw_builder_finish(b, &s->error));
}

static void run(stage *s)
{
    stage_serve(s, generate);
}

int main(int argc, char **argv)
{
    return stage_main(argc, argv, run);
}
