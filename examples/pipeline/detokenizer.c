/* Turns each row's tokens into text, and passes the rest of the batch on. */
#include "stage.h"

enum {
    LONGEST_TEXT = 64,
};

static void put_text(tw_builder *b, tw_tokens ids, size_t start, size_t end)
{
    char text[LONGEST_TEXT];
    size_t size = 0;
    for (size_t i = start; i < end && i < ids.count && size < sizeof text; i++)
        text[size++] = (char)tw_token_at(ids, i);
    tw_put_text(b, NULL, (tw_text){text, size});
}

static void detokenize(stage *s, tw_value batch)
{
    /* The fields that the two types share, whichever they are in this release. */
    const tw_type *output = tw_schema_find(s->schema, "BatchStrOutput");
    tw_builder *b = tw_builder_new(s->schema, "BatchStrOutput");
    for (tw_cursor c = tw_items(batch); tw_next(&c);) {
        if (c.field && tw_type_find(output, c.field->name))
            tw_put_value(b, c.field->name, c.value);
    }

    tw_tokens ids = tw_as_tokens(tw_get(batch, "output_ids_flat"));
    size_t start = 0;
    tw_begin_list(b, "output_strs");
    for (tw_cursor c = tw_items(tw_get(batch, "output_ids_offsets")); tw_next(&c);) {
        size_t end = tw_as_uint(c.value);
        if (c.index > 0)
            put_text(b, ids, start, end);
        start = end;
    }
    tw_end(b);
    stage_send(s, tw_builder_finish(b, &s->error));
}

static void run(stage *s)
{
    stage_serve(s, detokenize);
}

int main(int argc, char **argv)
{
    return stage_main(argc, argv, run);
}
