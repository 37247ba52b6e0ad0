#include "sglang/detokenizer/odd_values.h"

#include <stdlib.h>

#include "wire/copy.h"

/* The answer is copied, since the host's lasts only until the next question. */
static bool read_answer(const tw_odd_values *odd, tw_span answer, tw_item *plain, tw_error *error)
{
    answer.data = (const uint8_t *)tw_arena_copy(odd->arena, answer);
    tw_index *index = tw_arena_alloc(odd->arena, 1, sizeof *index);
    if (!answer.data || !index)
        return TW_NO_MEMORY(error);
    if (!tw_index_frame(index, answer, odd->limits, odd->arena, error))
        return false;
    tw_wire_cursor c = tw_cursor_at(index, answer.data, 1, error);
    tw_item frame;
    if (!tw_enter(&c, &frame))
        return false;
    frame.inside.undeclared = true;
    return tw_take(&frame.inside, plain);
}

/* Frees the question. */
static bool ask(const tw_odd_values *odd, tw_use use, tw_writer *question, tw_item *plain)
{
    tw_span frame = tw_written(question);
    const bool ok = tw_writer_finish(question) &&
                    odd->host->make_plain(odd->host, use, &frame, question->error) &&
                    read_answer(odd, frame, plain, question->error);
    free(question->start);
    return ok;
}

bool tw_plain_value(const tw_odd_values *odd, tw_use use, tw_wire_cursor value, tw_item *plain)
{
    tw_writer question = tw_writer_on_heap(odd->limits.max_frame, value.in.error);
    tw_write_header(&question, 0, 1);
    (void)tw_copy_expanded(&value, &question);
    return ask(odd, use, &question, plain);
}

bool tw_plain_buffer(const tw_odd_values *odd, tw_use use, const tw_buffer *buffer, tw_item *plain,
                     tw_error *error)
{
    tw_writer question = tw_writer_on_heap(odd->limits.max_frame, error);
    tw_write_header(&question, 0, 1);
    tw_write_buffer(&question, TW_DIALECT_FORM, buffer);
    return ask(odd, use, &question, plain);
}
